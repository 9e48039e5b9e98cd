import os
import signal
import time
from pathlib import Path

from support import GpuTest, kinds, start


class Soak(GpuTest):
    def test_every_wait_mode_completes(self):
        runs = self.report("soak --wait all --iterations 20k")["measurements"]["runs"]
        self.assertGreaterEqual(len(runs), 7)
        self.assertEqual({run["iterations_completed"] for run in runs}, {20_000})

    def test_sleeping_waits_use_less_cpu_than_spinning(self):
        report = self.report("soak --wait spin,block,hybrid,callback --work 2ms --iterations 150")
        spin, *sleeping = [run["cpu_percent"] for run in report["measurements"]["runs"]]
        for cpu_percent in sleeping:
            self.assertLess(cpu_percent, spin / 2)

    def test_queueing_behind_other_streams_is_no_stall(self):
        arguments = "soak --wait event,callback --work 30ms --threads 4 --streams 4 -n 32"
        for variables in [{}, {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}, {"CUDA_LAUNCH_BLOCKING": "1"}]:
            report = self.report(arguments, **variables)
            self.assertEqual(report["measurements"]["iterations_completed"], 64)

    def test_a_suspended_run_resumes_and_passes(self):
        process = start("soak --duration 1.5 --hang-timeout 0.5")
        time.sleep(1.2)
        worker = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        for action in [signal.SIGSTOP, signal.SIGCONT]:
            os.kill(process.pid, action)
            os.kill(worker, action)
            time.sleep(0.8)
        self.assertEqual(kinds(self.finish(process)), [])

    def test_an_interrupted_run_keeps_its_results(self):
        process = start("soak --duration 1h")
        time.sleep(2)
        process.terminate()
        report = self.finish(process, status=128 + signal.SIGTERM)
        self.assertGreater(report["measurements"]["iterations_completed"], 0)
        self.assertEqual(report["findings"], [])
