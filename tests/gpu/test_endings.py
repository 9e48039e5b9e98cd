"""With default options, a job that something else ends has its cause. Needs PyTorch."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import BINARY, GpuTest, findings
from test_ranks import torchrun
from test_watch import PROGRAMS, marked, place, run, watch

WATCHDOG = PROGRAMS / "torch_watchdog.py"


def start(folder, *command):
    """Starts a command, and returns once its rank 1 is stuck."""
    ready = Path(folder, "ready")
    process = subprocess.Popen(command, env=os.environ | {"READY": str(ready)}, cwd=folder)
    while not ready.exists() and process.poll() is None:
        time.sleep(0.1)
    return process


def aborted():
    with tempfile.TemporaryDirectory() as folder:
        start(folder, BINARY, "watch", "-o", "job.json", *torchrun("6", WATCHDOG)).wait()
        return json.loads(Path(folder, "job.json").read_text())


def attached():
    with tempfile.TemporaryDirectory() as folder:
        job = start(folder, *torchrun("600", WATCHDOG))
        try:
            attach = [BINARY, "attach", "--json", str(job.pid)]
            hung = json.loads(run([*attach, "--hang-timeout", "5"]).stdout)
            return hung, [json.loads(run(attach).stdout) for _ in range(5)]
        finally:
            job.terminate()
            job.wait()


class Endings(GpuTest):
    @classmethod
    def setUpClass(cls):
        with ThreadPoolExecutor() as pool:
            cls.aborted, cls.attached = pool.submit(aborted), pool.submit(attached)

    def test_the_watchdogs_abort_names_the_late_rank(self):
        (finding,) = findings(self.aborted.result())
        self.assertEqual((finding["kind"], finding["root"]["rank"]), ("rank-missing", 1))
        self.assertEqual(place(finding["root"]), marked(WATCHDOG, "uploads"))

    def test_attach_finds_the_wait_beside_nccls_threads(self):
        hung, looks = self.attached.result()
        self.assertEqual([finding["kind"] for finding in findings(hung)], ["hang"])
        for report in looks:
            self.assertEqual([finding["kind"] for finding in report["findings"]], ["long-wait"])

    def test_a_first_use_behind_another_stream_names_its_kernel(self):
        source = PROGRAMS / "torch_first_use.py"
        (finding,) = findings(watch("", sys.executable, source)[1], "warning")
        self.assertEqual(place(finding["root"]), marked(source, "loads"))
        self.assertEqual(place(finding["evidence"]["waited_for"]), marked(source, "spins"))
