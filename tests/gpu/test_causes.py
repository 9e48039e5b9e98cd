import contextlib
import json
import os
import sys
import time
from pathlib import Path

from support import GpuTest, busy_cores, kinds, start

SOAK = "soak --threshold 1ms --duration 2"


@contextlib.contextmanager
def busy_gpu():
    """Keeps the GPU busy from a second process."""
    neighbour = start("soak --work 20ms --streams 2 --wait block --duration 60")
    try:
        time.sleep(1.5)
        yield
    finally:
        neighbour.terminate()
        neighbour.communicate()


class Causes(GpuTest):
    def assert_cause(self, report, expected):
        run = report["measurements"]["runs"][0]
        counts = {total["cause"]: total["count"] for total in run["stall_causes"]}
        print(counts, end=" ", file=sys.stderr)
        if folder := os.environ.get("GPU_STREAMDIAG_RECORD"):
            Path(folder, f"{expected}.json").write_text(json.dumps(report))
        right, unknown = counts.get(expected, 0), counts.get("unknown", 0)
        self.assertGreaterEqual(run["stall_count"], 100)
        self.assertGreaterEqual(right, 0.95 * run["stall_count"])
        self.assertLessEqual(run["stall_count"] - right - unknown, 0.01 * run["stall_count"])

    def test_a_busy_process_on_the_same_core(self):
        core = max(os.sched_getaffinity(0))
        with busy_cores([core]):
            self.assert_cause(self.report(f"{SOAK} --cpu {core}", status=1), "host-descheduled")

    def test_a_second_process_on_the_gpu(self):
        with busy_gpu():
            self.assert_cause(self.report(SOAK, status=1), "gpu-shared")

    def test_a_planted_long_kernel(self):
        self.assert_cause(self.report(f"{SOAK} --plant 3ms", status=1), "gpu-slow")

    def test_a_shared_gpu_is_flagged_in_every_mode_with_no_stall(self):
        with busy_gpu():
            report = self.report("soak --wait all --duration 0.2")
        runs = report["measurements"]["runs"]
        self.assertEqual(kinds(report, "warning"), ["gpu-shared"] * len(runs), runs)
