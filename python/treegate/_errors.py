"""One exception for each way in which a run can fail."""

from typing import Optional

from ._report import Report


class Error(Exception):
    """The base of them all. By itself it means that the environment failed, or that the request was refused.

    `kind` is the report's `error.kind`. `report` is None if no run had begun.
    """

    def __init__(self, message: str, kind: str = "", report: Optional[Report] = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.report = report


class UsageError(Error):
    """The arguments or the configuration are wrong."""


class WorkerFailed(Error):
    """The command or the agent failed, or ran out of time."""


class GateFailed(Error):
    """A gate failed."""


class Conflict(Error):
    """The change does not merge with what is there now."""


class Rejected(Error):
    """The change breaks a rule."""


class Interrupted(Error):
    """The run was stopped or killed."""


class StillRunning(Error):
    """The time given to `wait` has passed. The run goes on."""


BY_OUTCOME = {
    "worker_failed": WorkerFailed,
    "gate_failed": GateFailed,
    "conflict": Conflict,
    "rejected": Rejected,
    "interrupted": Interrupted,
}
