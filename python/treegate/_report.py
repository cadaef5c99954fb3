"""The fields that every report has. `treegate init --schema report` describes them, and the others."""

from typing import Any, Optional, TypedDict


class Change(TypedDict):
    """One changed path. `status` is git's letter, such as "M"."""

    path: str
    status: str


class Gate(TypedDict):
    """One gate's verdict. `output` is an excerpt, and `log` names the file with all of it."""

    name: str
    status: str
    severity: str
    output: str
    reason: Optional[str]
    hint: Optional[str]
    log: Optional[str]
    duration_ms: int


class Failure(TypedDict):
    """Why a run failed."""

    kind: str
    message: str


class _Sometimes(TypedDict, total=False):
    agent: dict[str, Any]
    error: Failure
    held_for: list[str]
    parent: str
    prompt: str
    pull_request: dict[str, Any]
    steps: list["Report"]


class Report(_Sometimes):
    """The account of one run, as `treegate --json` prints it."""

    run: str
    kind: str
    step: str
    outcome: str
    checkout: str
    original_head: str
    ref: Optional[str]
    store: str
    changes: list[Change]
    gates: list[Gate]
    land: str
    branch: Optional[str]
    commit: Optional[str]
    sandbox: Optional[str]
    ungated_paths: list[str]
    warnings: list[str]
    started: str
    duration_ms: int
