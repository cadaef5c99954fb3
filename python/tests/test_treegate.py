"""The installed wheel, against real git. `scripts/check-wheel` runs this."""

import json
import os
import subprocess
import sys
import tempfile
import typing
import unittest
from pathlib import Path
from unittest import mock

import jsonschema
import tomllib
import treegate

ROOT = Path(__file__).resolve().parents[2]
SCHEMAS = {name: json.loads((ROOT / f"docs/{name}.schema.json").read_text()) for name in ["treegate", "pipeline", "report"]}
AGENT = """agent = "mine"
[agents.mine]
run = 'cat > "$TREEGATE_STEP.txt"'
"""


class Wheel(unittest.TestCase):
    def setUp(self):
        home = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        self.enterContext(mock.patch.dict(os.environ, {"HOME": str(home), "PATH": os.environ["PATH"]}, clear=True))
        self.repo = home / "repo"
        (home / ".config/treegate").mkdir(parents=True)
        (home / ".config/treegate/config.toml").write_text(AGENT)
        subprocess.run(["git", "init", "-q", self.repo], check=True)
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", "first"], cwd=self.repo, check=True)

    def sh(self, line, **settings):
        return self.valid(treegate.run(["sh", "-c", line], cwd=self.repo, **settings))

    def valid(self, report):
        jsonschema.validate(report, SCHEMAS["report"])
        return report

    def fails(self, error, line, **settings):
        with self.assertRaises(treegate.Error) as caught:
            self.sh(line, **settings)
        self.assertIs(type(caught.exception), error)
        return caught.exception.report and self.valid(caught.exception.report)

    def test_a_held_run_can_be_shown_and_applied_in_part(self):
        held = self.sh("echo 1 > a; echo 2 > ./-b", name="-odd", gates=["test -f ./-b"], land="none")
        self.assertEqual(treegate.show(held["step"], cwd=self.repo)["outcome"], "held")
        with self.assertRaises(treegate.UsageError):
            treegate.apply(held["run"], paths=[], cwd=self.repo)
        landed = self.valid(treegate.apply(held["step"], paths=["-b"], cwd=self.repo))
        self.assertEqual((landed["outcome"], landed["changes"]), ("landed", [{"path": "-b", "status": "A"}]))
        self.assertFalse((self.repo / "a").exists())

    def test_each_outcome_has_its_exception(self):
        self.fails(treegate.WorkerFailed, "exit 7")
        failed = self.fails(treegate.GateFailed, "touch a", gates=["echo why; false"])
        self.assertEqual(failed["gates"][0]["output"], "why\n")
        self.assertEqual(treegate.show("last", cwd=self.repo)["outcome"], "gate_failed")
        self.fails(treegate.Rejected, "touch treegate.toml")
        self.fails(treegate.Conflict, f"echo 1 > a; echo 2 > {self.repo}/a", options=["--no-fence"])
        self.assertIsNone(self.fails(treegate.UsageError, "true", options=["--nonsense"]))
        with self.assertRaises(TypeError):
            self.sh("true", gates="false")
        with self.assertRaisesRegex(treegate.Error, "missing"):
            treegate.show("last", cwd=self.repo / "missing")
        with self.assertRaisesRegex(treegate.UsageError, "UTF-8"):
            treegate.do("a\udc80", cwd=self.repo)
        (self.repo / "treegate.toml").write_text("notify = 'true'")
        self.fails(treegate.Error, "true")

    def test_waiting_gives_up_while_the_run_goes_on(self):
        run = self.sh("sleep 600", detach=True)["run"]
        try:
            with self.assertRaises(treegate.StillRunning):
                treegate.wait(run, timeout=0.1, cwd=self.repo)
        finally:
            subprocess.run([Path(sys.executable).with_name("treegate"), "stop", run], cwd=self.repo, check=True)
        with self.assertRaises(treegate.Interrupted):
            treegate.wait(run, timeout=float("inf"), cwd=self.repo)

    def test_a_prompt_stays_text(self):
        prompt = "--help é $(x) " * 20_000
        self.valid(treegate.do(prompt, name="long", cwd=self.repo))
        self.assertIn(prompt.strip(), (self.repo / "long.txt").read_text("utf-8"))
        self.assertEqual(len(self.valid(treegate.do("go", options=["--best-of", "2"], cwd=self.repo))["attempts"]), 2)

    def test_the_example(self):
        (self.repo / "treegate.toml").write_text("[[gate]]\nname = 'g'\nrun = 'test ! -e bad.txt'")
        line = [sys.executable, ROOT / "examples/many_agents.py", "good", "bad"]
        lines = subprocess.check_output(line, cwd=self.repo, text=True).splitlines()
        self.assertEqual(lines[0], "good landed good.txt")
        self.assertIn("treegate continue", lines[1])

    def test_the_types_promise_only_what_the_schema_does(self):
        schema = SCHEMAS["report"]
        parts = {treegate.Report: schema, treegate.Gate: schema["$defs"]["GateReport"], treegate.Change: schema["$defs"]["FileChange"]}
        for kind, part in parts.items():
            self.assertLessEqual(kind.__required_keys__, set(part["required"]))
            self.assertLessEqual(set(typing.get_type_hints(kind)), set(part["properties"]))

    def test_the_schemas_accept_the_manuals_files_and_refuse_wrong_ones(self):
        blocks = [it.split("```")[0] for page in (ROOT / "docs").glob("*.md") for it in page.read_text().split("```toml\n")[1:]]
        self.assertGreater(len(blocks), 10)
        for file in map(tomllib.loads, blocks):
            jsonschema.validate(file, SCHEMAS["pipeline" if "step" in file else "treegate"])
        for name, wrong in [("treegate", {"gates": []}), ("pipeline", {"step": [{"id": "a", "each": 3}]}), ("report", {"run": "a"})]:
            with self.assertRaises(jsonschema.ValidationError):
                jsonschema.validate(wrong, SCHEMAS[name])
