"""A fresh checkout of one of the open-source projects in projects.toml, for the scripts beside this."""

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

PROJECTS = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())["project"]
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
    "cmake": ("cmake ctest make cc c++", "build/"),
    "go": ("go", "*.test *.out"),
    "maven": ("mvn", "target/"),
}
COMMIT = """git init -q -b main && git config user.name Example &&
    git config user.email example@example.com && git config commit.gpgsign false &&
    git add -Af && git commit -q -m 'Import the release'"""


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
        self.row = {"project": project["name"], **project}

    def run(self, stage: str, *command: str | Path) -> tuple[int, bytes]:
        """Runs a command in the checkout, and returns its exit code and standard output."""
        env = dict(os.environ, XDG_DATA_HOME=str(self.folder / "data"),
                   XDG_CACHE_HOME=str(self.work / "cache"))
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
        archive = download(self.project, self.work)
        # The tools keep their caches between trials, but treegate starts from nothing.
        for folder in self.folder, self.work / "cache" / "treegate":
            if folder.exists():
                shutil.rmtree(folder)
        self.checkout.mkdir(parents=True)
        if self.run("unpack", "tar", "xf", archive, "--strip-components=1", "--no-same-owner")[0]:
            raise OSError("tar failed")
        if not (self.checkout / ".gitignore").exists():
            (self.checkout / ".gitignore").write_text("\n".join(ignores.split()) + "\n")
        if not self.shell("patch", self.project.get("patch", "true")):
            raise OSError("the patch failed")
        if not self.shell("commit", COMMIT):
            raise OSError("git failed")
        passed = self.shell("by hand", self.project["by_hand"])
        self.row["by hand"] = "passes" if passed else "fails"
        return passed

    def treegate(self, stage: str, *arguments: str) -> tuple[int, dict]:
        """Returns the exit code and the report."""
        code, printed = self.run(stage, "treegate", "--json", *arguments)
        try:
            return code, {"outcome": f"exit {code}", **json.loads(printed)}
        except ValueError:
            return code, {"outcome": f"exit {code}"}


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)
