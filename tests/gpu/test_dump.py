"""`watch --gpu-dump` and `explain`. Needs nvcc."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from support import BINARY, GpuTest, findings

SOURCE = Path(__file__).resolve().parent / "programs/dump_scenes.cu"


def marked(mark):
    lines = SOURCE.read_text().splitlines()
    return str(SOURCE), next(n for n, line in enumerate(lines, 1) if line.endswith(f"// {mark}"))


def place(frame):
    return frame["file"], frame["line"]


class Dumps(GpuTest):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)
        command = ["nvcc", "-g", "-lineinfo", "-arch=native", "-o", "scenes", SOURCE]
        subprocess.run(command, cwd=cls.folder, check=True, timeout=120)

    def watch(self, scene, options=""):
        """Returns the one error."""
        arguments = f"watch --gpu-dump {options} -o {scene}.json ./scenes {scene}".split()
        process = subprocess.run(
            [BINARY, *arguments], cwd=self.folder, capture_output=True, text=True, timeout=120
        )
        if os.environ.get("SHOW_REPORTS"):
            print(process.stderr)
        self.assertNotEqual(process.returncode, 0, process.stderr)
        errors = findings(json.loads((self.folder / f"{scene}.json").read_text()))
        self.assertEqual(len(errors), 1, process.stderr)
        self.assertTrue(errors[0]["root"]["exact"], process.stderr)
        return errors[0]

    def test_a_fault_beside_an_innocent_kernel(self):
        found = self.watch("fault")
        self.assertEqual(found["message"], "kernel fill faulted with an illegal address")
        self.assertEqual(place(found["root"]["location"]), marked("faults"))
        self.assertEqual(place(found["root"]["source"]), marked("stores"))
        alone = findings(self.report(f"explain {found['evidence']['dump']}", 1))[0]
        self.assertEqual(alone["root"]["source"], found["root"]["source"])

    def test_a_failed_assertion_has_its_launch_whether_or_not_it_leaves_a_dump(self):
        found = self.watch("assert")
        self.assertEqual(place(found["root"]["location"]), marked("fails"))
        if "dump" in found["evidence"]:
            self.assertEqual(place(found["root"]["source"]), marked("asserts"))

    def test_a_hang_inside_a_graph(self):
        found = self.watch("graph", "--hang-timeout 2 --kill-on-hang")
        self.assertRegex(found["message"], "^kernel idle has been running")
        self.assertEqual(place(found["root"]["location"]), marked("captured"))
        self.assertEqual(place(found["root"]["source"]), marked("loops"))
        self.assertEqual(found["evidence"]["blocks"], 8)
