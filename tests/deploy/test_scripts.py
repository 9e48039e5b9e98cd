"""The recipes that need no server. GitLab and node-problem-detector themselves are not run."""

import json
import re
from xml.etree import ElementTree

from support import BINARY, DEPLOY, RecipeTest

DETECTOR = DEPLOY / "node-problem-detector"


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
        config = json.loads((DETECTOR / "monitor.json").read_text())
        # It reads 0 as OK, 1 as a problem, and any other status as unknown.
        for fault, status in [
            ("healthy", 0),
            ("crash", 1),
            ("no-device", 1),
            ("out-of-memory", 3),
            ("stub-library", 3),
        ]:
            self.simulate(fault)
            line = self.execute(DETECTOR / "plugin", status=status).encode()
            self.assertIn(len(line), range(1, config["pluginConfig"]["max_output_length"] + 1))
        self.simulate("healthy")
        self.environment["EXPECT_GPUS"] = "2"
        self.assertIn("found 1 of 2", self.execute(DETECTOR / "plugin", status=1))

    def test_the_plugin_says_unknown_where_there_is_no_driver(self):
        # The loader stops at a file that is no library, also on a machine with a driver.
        (self.folder / "libcuda.so.1").touch()
        self.script("gpu-streamdiag", f'LD_LIBRARY_PATH={self.folder} exec {BINARY} "$@"')
        self.assertIn("no CUDA driver", self.execute(DETECTOR / "plugin", status=3))

    def test_the_image_has_the_files_that_the_manifest_and_the_monitor_name(self):
        copies = re.findall(r"^COPY (.*) (\S+)$", (DETECTOR / "Dockerfile").read_text(), re.M)
        image = {folder + name for names, folder in copies for name in names.split()}
        (rule,) = json.loads((DETECTOR / "monitor.json").read_text())["rules"]
        (monitor,) = re.findall(r"plugin-monitor=(.*)", (DETECTOR / "daemonset.yaml").read_text())
        self.assertLessEqual({rule["path"], monitor}, image)

    def test_the_prolog_expects_the_jobs_gpus_and_calls_no_slurm_command(self):
        self.script("logger", f'echo "$@" >{self.folder}/syslog')
        self.script("scontrol", f"touch {self.folder}/called")
        self.environment["SLURM_JOB_GPUS"] = "0,1,2"
        for gpus, visible, minimum, status, logged in [
            (3, "0,1,2", "90%", 0, ""),
            (1, "MIG-a,MIG-b,MIG-c", "90%", 0, ""),
            (2, "0,1,2", "90%", 1, "found 2 of 3 expected GPUs"),
            (3, "0,1,2", "17GiB", 1, "of memory is free"),
        ]:
            (self.folder / "syslog").write_text("")
            self.simulate("healthy", gpus)
            self.environment |= {"CUDA_VISIBLE_DEVICES": visible, "MIN_FREE": minimum}
            self.execute(DEPLOY / "slurm/prolog", status=status)
            self.assertIn(logged, (self.folder / "syslog").read_text())
        self.assertFalse((self.folder / "called").exists())
