"""`watch` names the launch that is stuck or has faulted. Needs nvcc, PyTorch and CuPy."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from support import BINARY, GpuTest, findings
from test_calls import verdicts
from test_watch import EXAMPLES, PROGRAMS, ROOT, marked, place, run, watch

KILL = "--hang-timeout 2 --kill-on-hang"
SOURCE = PROGRAMS / "launches.cu"


class Kernels(GpuTest):
    @classmethod
    def setUpClass(cls):
        cls.folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        nvcc = ["nvcc", "-g", "-arch=native", SOURCE, "-lcuda", "-o"]
        builds = [
            subprocess.Popen([*nvcc, f"{cls.folder}/{level}", f"-{level}"])
            for level in ("O0", "O2")
        ]
        assert [build.wait() for build in builds] == [0, 0]
        program = f"{cls.folder}/O0"
        cases = {name: (KILL, program, name) for name in "chevrons graph lazy value".split()}
        cases |= {
            "optimized": (KILL, f"{cls.folder}/O2", "chevrons"),
            "off": (f"{KILL} --marks off", program, "chevrons"),
            "flood": (KILL, "env", "CUDA_DEVICE_MAX_CONNECTIONS=1", program, "flood"),
            "example": (KILL, sys.executable, EXAMPLES / "endless_kernel.py"),
            "cupy": (KILL, sys.executable, PROGRAMS / "cupy_spin.py"),
            "torch": ("", sys.executable, PROGRAMS / "torch_bad_label.py"),
            "compiled": ("", sys.executable, PROGRAMS / "torch_compiled_fault.py"),
            "backward": ("", sys.executable, PROGRAMS / "torch_bad_gradient.py"),
        }
        with ThreadPoolExecutor(6) as pool:
            cls.runs = dict(
                zip(cases, pool.map(lambda case: watch(*case), cases.values()), strict=True)
            )
        # The end of another hung process would hold up its resets past the timeout.
        cls.runs["resets"] = watch(KILL, program, "resets")

    def finding(self, case):
        process, report = self.runs[case]
        self.assertEqual(len(findings(report)), 1, process.stderr)
        return findings(report)[0]

    def exactly(self, case, source, mark):
        found = self.finding(case)
        self.assertEqual(
            (place(found["root"]), found["root"]["exact"]), (marked(source, mark), True)
        )
        return found

    def test_chevrons_are_placed_at_the_launch_and_not_the_definition(self):
        for case in "chevrons", "optimized":
            root = self.exactly(case, SOURCE, "launches")["root"]
            self.assertIn("physics::settle<4>", root["name"])
            self.assertEqual((root["grid"], root["block"]), ([4, 1, 1], [128, 1, 1]))

    def test_with_no_marks_all_since_the_last_wait_is_listed(self):
        root = self.finding("off")["root"]
        self.assertEqual((root["exact"], len(root["candidates"])), (False, 4))

    def test_a_graph_lists_its_kernels(self):
        root = self.finding("graph")["root"]
        self.assertEqual((root["what"], place(root)), ("graph", marked(SOURCE, "replays")))
        self.assertIn(marked(SOURCE, "is captured"), map(place, root["candidates"]))

    def test_a_full_queue_and_the_one_connection_lead_to_the_kernel(self):
        found = self.exactly("flood", SOURCE, "holds the queue")
        self.assertIn("queue", [link["what"] for link in found["chain"]])
        self.assertEqual(found["evidence"]["connections"], 1)
        self.assertNotRegex(found["remedy"] + found["detail"], "[Pp]in |first launch")

    def test_a_first_launch_waits_for_the_kernel(self):
        self.assertIn(
            "first launch", self.exactly("lazy", SOURCE, "holds the load")["chain"][1]["text"]
        )

    def test_a_value_wait_is_a_root(self):
        self.exactly("value", SOURCE, "waits for a value")

    def test_marks_survive_resets(self):
        self.exactly("resets", SOURCE, "follows the resets")
        self.assertEqual(self.runs["resets"][0].stdout, "0\n0\n0\n")

    def test_python_programs_get_their_line(self):
        self.exactly("example", EXAMPLES / "endless_kernel.py", "the culprit")
        self.exactly("cupy", PROGRAMS / "cupy_spin.py", "the culprit")
        found = self.exactly("torch", PROGRAMS / "torch_bad_label.py", "the culprit")
        self.assertEqual(found["kind"], "device-error")

    def test_a_kernel_of_the_backward_pass_is_at_the_call_of_backward(self):
        found = self.exactly("backward", PROGRAMS / "torch_bad_gradient.py", "the culprit")
        self.assertIn("indexFunc", found["root"]["name"])

    def test_a_compiled_kernel_is_at_the_function_that_was_compiled(self):
        found = self.exactly("compiled", PROGRAMS / "torch_compiled_fault.py", "is compiled")
        self.assertIn("triton", found["root"]["name"])

    def test_a_queue_that_moves_is_no_hang_and_has_room(self):
        process, report = watch(KILL, f"{self.folder}/O0", "moving")
        self.assertEqual(process.returncode, 0, process.stderr)
        self.assertEqual(
            [found["evidence"]["cause"] for found in report["findings"]], ["long-queue"]
        )
        for marks in "auto", "all":
            process, _ = watch(f"--marks {marks}", f"{self.folder}/O0", "room")
            self.assertGreaterEqual(int(process.stdout), 950)


class Marks(GpuTest):
    def test_random_programs_name_their_culprit(self):
        process = run(
            [sys.executable, ROOT / "tests/programs/random_launches.py", BINARY, "10", "10"]
        )
        print(process.stdout)
        self.assertEqual(process.returncode, 0, process.stdout + process.stderr)

    def test_the_probes_give_the_same_verdicts_under_watch(self):
        def cures(report):
            hazards = report["measurements"]["runs"][0]["hazards"]
            return {hazard["name"]: (hazard["status"], hazard["cure"]) for hazard in hazards}

        for connections in "8", "1":
            for command, summary in ("calls", verdicts), ("hazards", cures):
                with self.subTest(command=command, connections=connections):
                    alone, watched = (
                        run(
                            [*prefix, BINARY, command, "--json"],
                            CUDA_DEVICE_MAX_CONNECTIONS=connections,
                        )
                        for prefix in ([], [BINARY, "watch", "-q"])
                    )
                    self.maxDiff = None
                    self.assertEqual(*(summary(json.loads(own.stdout)) for own in (alone, watched)))
