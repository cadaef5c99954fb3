"""Run a command or a coding agent in its own git worktree, gate its change, and land it.

Each function starts the treegate program and returns its report. That happens for the outcomes
"landed", "held" and "unchanged", and for "running" with `detach`. Any other raises an `Error`.
The work is kept either way. The functions may be called from many threads at once.

`cwd` is a folder of the checkout, by default the current one. `options` are further words for
the command line, such as ["--retries", "2"]. Progress and the worker's output go to standard error.
"""

from collections.abc import Sequence
from typing import Literal, Optional

from ._errors import Conflict, Error, GateFailed, Interrupted, Rejected, StillRunning, UsageError, WorkerFailed
from ._program import Folder, call
from ._report import Change, Failure, Gate, Report

__all__ = [
    "Change", "Conflict", "Error", "Failure", "Gate", "GateFailed", "Interrupted", "Land", "Rejected", "Report",
    "StillRunning", "UsageError", "WorkerFailed", "apply", "do", "run", "show", "wait",
]  # fmt: skip

Land = Literal["files", "commit", "branch", "pr", "none"]


def run(
    command: Sequence[str],
    *,
    name: Optional[str] = None,
    gates: Sequence[str] = (),
    land: Optional[Land] = None,
    detach: bool = False,
    options: Sequence[str] = (),
    cwd: Folder = None,
) -> Report:
    """Runs a program with its arguments. `gates` are shell lines, which add to the configured gates."""
    words = _flags(gates, options, detach, name=name, land=land)
    return call(["run", *words, "--", *_list("command", command)], cwd)


def do(
    prompt: str,
    *,
    agent: Optional[str] = None,
    name: Optional[str] = None,
    gates: Sequence[str] = (),
    land: Optional[Land] = None,
    detach: bool = False,
    options: Sequence[str] = (),
    cwd: Folder = None,
) -> Report:
    """Gives a coding agent a task."""
    return call(["do", *_flags(gates, options, detach, agent=agent, name=name, land=land), "-"], cwd, prompt)


def wait(run: str, *, timeout: Optional[float] = None, cwd: Folder = None) -> Report:
    """Waits until a run has ended. After `timeout` seconds it raises `StillRunning`."""
    limit = [] if timeout is None or timeout == float("inf") else [f"--timeout={round(timeout * 1000)}ms"]
    return call(["wait", *limit, "--", run], cwd)


def show(run: str, *, cwd: Folder = None) -> Report:
    """Returns a run's report, whatever its outcome. `run` is an id, a step's name, or "last"."""
    return call(["show", "--", run], cwd)


def apply(
    run: str,
    *,
    paths: Optional[Sequence[str]] = None,
    gates: Sequence[str] = (),
    land: Optional[Land] = None,
    options: Sequence[str] = (),
    cwd: Folder = None,
) -> Report:
    """Gates and lands the work of an earlier run, or only its changes to `paths`."""
    if paths is not None and not paths:
        raise UsageError("`paths` is empty; leave it out to land the whole change", "usage")
    # A step's name may begin with a dash, which `apply` would take for an option. An id does not.
    run = run if run == "last" else show(run, cwd=cwd)["run"]
    return call(["apply", *_flags(gates, options, False, land=land), run, "--", *_list("paths", paths or ())], cwd)


def _flags(gates: Sequence[str], options: Sequence[str], detach: bool, **named: Optional[str]) -> list[str]:
    words = [f"--{name}={value}" for name, value in named.items() if value is not None]
    words += [f"--gate={line}" for line in _list("gates", gates)]
    return words + _list("options", options) + (["--detach"] if detach else [])


def _list(name: str, words: Sequence[str]) -> list[str]:
    if isinstance(words, str):
        raise TypeError(f"`{name}` takes a list of strings, such as [{words!r}]")
    return list(words)
