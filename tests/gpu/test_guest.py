"""`watch` leaves healthy programs unchanged. Needs nvcc, compute-sanitizer, PyTorch and Hopper."""

import subprocess
import sys
import tempfile

from support import BINARY, GpuTest, findings
from test_watch import PROGRAMS, ROOT, marked, place, run, watch

KILL = "--hang-timeout 2 --kill-on-hang"
SOURCE = PROGRAMS / "queues.cu"
ONE_CONNECTION = ("env", "CUDA_DEVICE_MAX_CONNECTIONS=1")


class Guest(GpuTest):
    @classmethod
    def setUpClass(cls):
        cls.program = f"{cls.enterClassContext(tempfile.TemporaryDirectory())}/queues"
        subprocess.run(
            ["nvcc", "-g", "-arch=native", SOURCE, "-lcuda", "-o", cls.program], check=True
        )

    def unharmed(self, options, *command):
        process, report = watch(options, *command)
        self.assertEqual((process.returncode, findings(report)), (0, []), process.stderr)
        self.assertNotIn("incomplete", [finding["kind"] for finding in report["findings"]])
        return process.stdout

    def test_seeded_correct_programs_run_as_they_do_alone(self):
        process = run([sys.executable, ROOT / "tests/programs/random_healthy.py", BINARY, "50"])
        self.assertIn("50 of 50", process.stdout, process.stderr)

    def test_pytorch_can_destroy_green_contexts(self):
        self.assertEqual(self.unharmed("", sys.executable, PROGRAMS / "torch_green.py"), "28.0\n")

    def test_moving_queues_are_not_killed(self):
        self.unharmed(KILL, self.program, "copies")
        self.unharmed(KILL, self.program, "dependents")

    def test_a_stuck_kernel_in_such_a_queue_is_named_and_killed(self):
        marks = {
            "copies": "comes before the copies",
            "dependents": "is among the dependent launches",
        }
        for case, mark in marks.items():
            process, report = watch(KILL, self.program, case, "stuck")
            root = findings(report)[0]["root"]
            self.assertEqual(
                (process.returncode, place(root), root["exact"]), (124, marked(SOURCE, mark), True)
            )

    def test_marks_keep_nothing_from_running_side_by_side(self):
        for marks in "--marks auto", "--marks all":
            self.assertEqual(self.unharmed(marks, self.program, "pair"), "overlapped\n")
            output = self.unharmed(marks, *ONE_CONNECTION, self.program, "beside_a_copy")
            self.assertEqual(output, "went ahead\n")

    def test_many_streams_leave_room_for_950_launches(self):
        self.assertGreaterEqual(
            int(self.unharmed("", *ONE_CONNECTION, self.program, "many_streams")), 950
        )

    def test_the_leak_check_stays_clean(self):
        sanitizer = "compute-sanitizer --leak-check full --error-exitcode 9".split()
        for case in "reset", "ends":
            self.assertIn("0 errors", self.unharmed("", *sanitizer, self.program, case))
