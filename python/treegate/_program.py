"""Starting the treegate program, and reading its JSON."""

import json
import os
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Optional, Union

from ._errors import BY_OUTCOME, Error, StillRunning, UsageError
from ._report import Failure, Report

Folder = Union[str, "os.PathLike[str]", None]


@cache
def program() -> str:
    """The program that came in the same wheel. Its virtual environment need not be active."""
    listed = [str(file.locate()) for file in metadata.files("treegate") or () if file.name == "treegate"]
    # After `pip install --target`, the package's own list has the wrong place.
    for path in [*listed, os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin", "treegate")]:
        if os.path.isfile(path):
            return path
    raise Error("the treegate program is missing from its package; install the package again")


def call(arguments: Sequence[str], cwd: Folder, stdin: Optional[str] = None) -> Report:
    """Returns the report if the program exits with 0, and raises the fitting error if not."""
    # The program itself says what is wrong with a folder, or with text that is not Unicode.
    place = [] if cwd is None else [f"-C={os.fspath(cwd)}"]
    with subprocess.Popen(
        [program(), "--json", *place, *arguments],
        stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        errors="surrogatepass",
    ) as process:
        try:
            output, _ = process.communicate(stdin)
        except BaseException:
            # As after Ctrl-C, the program saves the work and ends its processes.
            process.terminate()
            process.wait()
            raise
    try:
        report: Report = json.loads(output)
    except ValueError:
        raise Error(f"treegate ended with status {process.returncode}, and printed no report") from None
    if process.returncode == 0:
        return report
    if process.returncode == 124:
        raise StillRunning(f"run {report['run']} has not ended yet", "still_running", report)
    # A pipeline's report has the errors in its steps.
    failures = (it["error"] for it in [report, *report.get("steps", [])] if "error" in it)
    failure = next(failures, Failure(kind=report["outcome"], message=report["outcome"]))
    kind = UsageError if process.returncode == 2 else BY_OUTCOME.get(report["outcome"], Error)
    raise kind(failure["message"], failure["kind"], report if "run" in report else None)
