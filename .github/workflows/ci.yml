name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        script: [run, full]
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ matrix.script == 'run' && 40 || 180 }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v3
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # As root, which is how the container backend is tested.
      - run: >-
          sudo env "PATH=$PATH" "CARGO_HOME=$HOME/.cargo" "RUSTUP_HOME=$HOME/.rustup"
          sh -c 'git config --global --add safe.directory "*" && bash .ci/${{ matrix.script }}'

  # Most of the program's tests need bubblewrap or GNU's tools. These are the ones that a Mac can run.
  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: cargo run -q -- doctor
      - run: cargo test --locked -p treegate
      - run: "cargo test --locked --test cli --features _slow -- seatbelt:: folded_names::"
      - run: pip install maturin && maturin build --profile dev --out dist && scripts/check-wheel dist/*.whl
