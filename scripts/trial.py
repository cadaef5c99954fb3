"""A fresh checkout of one of the projects in projects.toml or applications.toml, for the scripts beside this."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterable
from pathlib import Path

import tomllib

HERE = Path(__file__).resolve().parent
TIME_LIMIT = 600
PYTHON_IGNORES = "__pycache__/ .venv/ .pytest_cache/ .coverage *.egg-info/ *.so build/ dist/"
# Each ecosystem has the tools that it needs, and the ignores for an archive that has none.
ECOSYSTEMS = {
    "rust": ("cargo", "/target"),
    "pip": ("python3", PYTHON_IGNORES),
    "uv": ("uv", PYTHON_IGNORES),
    "poetry": ("poetry", PYTHON_IGNORES),
    "npm": ("node npm", "node_modules/ coverage/"),
    "pnpm": ("node pnpm", "node_modules/ coverage/"),
    "yarn": ("node yarn", "node_modules/"),
    "bun": ("node bun", "node_modules/"),
    "uv+bun": ("uv node bun", PYTHON_IGNORES + " node_modules/"),
    "cmake": ("cmake ctest make cc c++", "build/"),
    "go": ("go", "*.test *.out"),
    "maven": ("mvn", "target/"),
}
COMMIT = """git init -q -b main && git config user.name Example &&
    git config user.email example@example.com && git config commit.gpgsign false &&
    git add -A {force} && git commit -q -m 'Import the release'"""


def load(name: str) -> list[dict]:
    """The projects of one file, each with the sources that it shares with others."""
    table = tomllib.loads((HERE / name).read_text())
    projects = []
    for project in table["project"]:
        shared = table["sources"][project["sources"]] if "sources" in project else {}
        files = shared.get("files", {}) | project.get("files", {})
        projects.append(shared | project | {"files": files})
    return projects


PROJECTS = load("projects.toml")
APPLICATIONS = load("applications.toml")


def download(project: dict, work: Path) -> Path:
    archive = work / "archives" / project["url"].rsplit("/", 1)[1]
    if not archive.exists():
        archive.parent.mkdir(exist_ok=True)
        with urllib.request.urlopen(project["url"], timeout=60) as response:
            archive.write_bytes(response.read())
    if hashlib.sha256(archive.read_bytes()).hexdigest() != project["sha256"]:
        archive.unlink()
        raise OSError(f"{archive.name} has the wrong SHA-256")
    return archive


class Trial:
    """A trial has a fresh checkout of one project, its logs, and its row of the table."""

    def __init__(self, project: dict, work: Path) -> None:
        self.project, self.work = project, work
        self.folder = work / project["name"]
        self.checkout = self.folder / "checkout"
        self.variables: dict[str, str] = {}
        self.row = {"project": project["name"], **project}

    def run(self, stage: str, *command: str | Path) -> tuple[int, bytes]:
        """Runs a command in the checkout, and returns its exit code and standard output."""
        env = dict(os.environ, XDG_DATA_HOME=str(self.folder / "data"),
                   XDG_CACHE_HOME=str(self.work / "cache"), **self.variables)
        log, start = self.folder / f"{stage.replace(' ', '-')}.log", time.monotonic()
        with log.open("ab") as errors, tempfile.TemporaryFile() as output:
            child = subprocess.Popen(command, cwd=self.checkout, env=env, start_new_session=True,
                                     stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
            try:
                child.wait(TIME_LIMIT)
            except subprocess.TimeoutExpired:
                errors.write(b"The time limit has passed.\n")
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGTERM)
                    child.wait()
            output.seek(0)
            printed = output.read()
            errors.write(printed)
        self.row[f"{stage} (s)"] = f"{time.monotonic() - start:.1f}"
        return child.returncode, printed

    def shell(self, stage: str, line: str) -> bool:
        return self.run(stage, "sh", "-c", line)[0] == 0

    def passes_by_hand(self) -> bool:
        tools, ignores = ECOSYSTEMS[self.project["ecosystem"]]
        if missing := [tool for tool in tools.split() if not shutil.which(tool)]:
            raise OSError(f"{', '.join(missing)} not installed")
        # The tools keep their caches between trials, but treegate starts from nothing.
        for folder in self.folder, self.work / "cache" / "treegate":
            if folder.exists():
                shutil.rmtree(folder)
        self.checkout.mkdir(parents=True)
        is_release = "url" in self.project
        if is_release:
            archive = download(self.project, self.work)
            self.require("unpack", "tar", "xf", archive, "--strip-components=1", "--no-same-owner")
        self.require("generate", "sh", "-ec", self.project.get("generate", "true"))
        for name, text in self.project["files"].items():
            (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
            (self.checkout / name).write_text(text)
        if not (self.checkout / ".gitignore").exists():
            (self.checkout / ".gitignore").write_text("\n".join(ignores.split()) + "\n")
        for stage in "patch", "install":
            self.require(stage, "sh", "-ec", self.project.get(stage, "true"))
        # A release can hold files that its own ignore rules name.
        self.require("commit", "sh", "-c", COMMIT.format(force="-f" if is_release else ""))
        passed = self.tests_pass("by hand")
        self.row["by hand"] = "passes" if passed else "fails"
        return passed

    def require(self, stage: str, *command: str | Path) -> None:
        if self.run(stage, *command)[0]:
            raise OSError(f"the stage `{stage}` failed")

    def tests_pass(self, stage: str) -> bool:
        """Whether they pass by hand."""
        server = self.project.get("server")
        start = [HERE / "with-server", server] if server else ["sh", "-c"]
        return self.run(stage, *start, self.project["by_hand"])[0] == 0

    def treegate(self, stage: str, *arguments: str) -> tuple[int, dict]:
        """Returns the exit code and the report."""
        code, printed = self.run(stage, "treegate", "--json", *arguments)
        try:
            return code, {"outcome": f"exit {code}", **json.loads(printed)}
        except ValueError:
            return code, {"outcome": f"exit {code}"}


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)
