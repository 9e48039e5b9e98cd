import subprocess
import sys
from pathlib import Path

from support import GpuTest, findings, kinds

HOLDER = Path(__file__).parent / "programs/hold_memory.py"


def health(report):
    return report["measurements"]["results"][0]["health"]


class Health(GpuTest):
    def test_fifty_quiet_runs_give_no_finding(self):
        for _ in range(50):
            report = self.report("check --min-free 90%")
            self.assertEqual(report["findings"], [])
        print(health(report), end=" ", file=sys.stderr)
        self.assertEqual(health(report)["nvml"], "answered")

    def test_a_process_that_holds_most_of_the_memory_is_named(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, HOLDER], **pipes) as holder:
            self.assertEqual(holder.stdout.readline(), b"held\n")
            warned = self.report("check --device 0")
            failed = self.report("check --device 0 --min-free 50%", 1)
        self.assertEqual(kinds(warned, "warning"), ["memory-in-use"])
        self.assertEqual(kinds(failed), ["memory-in-use"])
        (finding,) = findings(failed)
        text = f"{finding['message']}. {finding['detail']}"
        print(text, end=" ", file=sys.stderr)
        self.assertRegex(text, rf"python\S* \(process {holder.pid}\)")
