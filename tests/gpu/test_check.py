import json
import tempfile
import time
from pathlib import Path

from support import GpuTest, kinds, start


class Check(GpuTest):
    def test_an_idle_gpu_passes_with_no_finding(self):
        report = self.report("check --expect-gpus 1")
        self.assertEqual(report["findings"], [])
        self.assertEqual({r["verdict"] for r in report["measurements"]["results"]}, {"pass"})

    def test_a_gpu_that_another_process_keeps_busy_only_warns(self):
        saved = Path(self.enterContext(tempfile.TemporaryDirectory()), "busy.json")
        other = start(f"soak --work 50ms --streams 2 --duration 1m --threshold 5 -o {saved}")
        try:
            while other.poll() is None and not has_rounds(saved):
                time.sleep(0.1)
            self.assertIn("gpu-shared", kinds(self.report("check --device 0"), "warning"))
        finally:
            other.terminate()
            other.communicate()

    def test_a_missing_card_fails_also_when_none_is_left(self):
        self.assertEqual(kinds(self.report("check --expect-gpus 1000", 1)), ["missing-gpu"])
        report = self.report("check --expect-gpus 1", 1, CUDA_VISIBLE_DEVICES="")
        self.assertEqual(kinds(report), ["missing-gpu", "setup"])

    def test_a_deadline_in_start_up_or_in_a_soak_blames_no_gpu(self):
        for arguments in ["--deadline 50ms", "--deadline 1.5 --duration 1m"]:
            self.assertEqual(set(kinds(self.report(f"check {arguments}", 3))), {"setup"})


def has_rounds(path):
    return path.exists() and json.loads(path.read_text())["measurements"]["iterations_completed"]
