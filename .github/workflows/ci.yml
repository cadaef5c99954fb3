name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # As root, which is how the container backend is tested.
      - run: >-
          sudo env "PATH=$PATH" "CARGO_HOME=$HOME/.cargo" "RUSTUP_HOME=$HOME/.rustup"
          sh -c 'git config --global --add safe.directory "*" && bash .ci/run'

  # Most of the program's tests need bubblewrap or GNU's tools. These are the ones that a Mac can run.
  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: cargo run -q -- doctor
      - run: cargo test --locked -p treegate
      - run: "cargo test --locked --test cli -- seatbelt:: folded_names::"
      - run: pip install maturin && maturin build --profile dev --out dist && scripts/check-wheel dist/*.whl
