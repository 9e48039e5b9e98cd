"""The recipes that need no server. GitLab and node-problem-detector themselves are not run."""

import json
import re
from xml.etree import ElementTree

from support import DEPLOY, RecipeTest


class Scripts(RecipeTest):
    def test_a_job_starts_unless_a_gpu_fails(self):
        for fault, status, printed in [
            ("healthy", 0, "a job\n"),
            ("exclusive-mode", 0, "a job\n"),
            ("device-error", 1, ""),
        ]:
            self.simulate(fault)
            output = self.execute(DEPLOY / "before-job", "echo", "a job", status=status)
            self.assertEqual(output, printed)

    def test_the_ci_job_writes_the_artifacts_that_it_declares(self):
        job = (DEPLOY / "gitlab-ci.yml").read_text()
        script = "\n".join(re.findall(r"^ +- (gpu-streamdiag .*)", job, re.MULTILINE))
        self.execute("sh", "-ec", script.replace("100k", "1k"))
        for names in re.findall(r"(?:paths|junit): \[(.*)\]", job):
            for name in names.split(", "):
                self.assertTrue((self.folder / name).exists(), name)

        self.simulate("stale-result")
        self.execute("sh", "-ec", script, status=1)
        self.assertEqual(
            ElementTree.parse(self.folder / "check.xml").getroot().get("failures"), "1"
        )

    def test_the_plugin_keeps_node_problem_detectors_protocol(self):
        config = json.loads((DEPLOY / "node-problem-detector.json").read_text())
        (rule,) = config["rules"]
        # It reads 0 as OK, 1 as a problem, and any other status as unknown.
        for fault, status in [("healthy", 0), ("crash", 1), ("no-device", 1), ("out-of-memory", 3)]:
            self.simulate(fault)
            line = self.execute("gpu-streamdiag", *rule["args"], status=status).encode()
            self.assertIn(len(line), range(1, config["pluginConfig"]["max_output_length"] + 1))
