"""Gives each task to a coding agent, all at once: python many_agents.py "TASK" "TASK"..."""

import sys

import treegate

runs = [treegate.do(task, detach=True)["run"] for task in sys.argv[1:]]
for run in runs:
    try:
        report = treegate.wait(run)
        print(report["step"], report["outcome"], *(change["path"] for change in report["changes"]))
    except treegate.GateFailed as failure:
        print(f"{failure}. To go on with it: treegate continue {run}")
    except treegate.Error as error:
        print(f"run {run} did not land: {error}")
