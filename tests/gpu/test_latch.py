from support import GpuTest, findings, kinds


def statuses(report):
    return {check["status"] for check in report["measurements"]["runs"][0]["contract"]}


class Latch(GpuTest):
    def test_a_healthy_gpu_passes_without_waiting_for_the_timeout(self):
        report = self.report("latch --timeout 10 --repeat 1000")
        run = report["measurements"]["runs"][0]
        self.assertEqual((run["repeats_completed"], run["expiries"]), (1000, 0))
        self.assertEqual(statuses(report), {"passed"})

    def test_each_waiting_call_is_named(self):
        report = self.report("latch --call mem-free,mem-free-host,ctx-synchronize", status=1)
        self.assertEqual(
            [(finding["call"], finding["evidence"]["cause"]) for finding in findings(report)],
            [
                ("cuCtxSynchronize", "waited-for-latch"),
                ("cuMemFree", "waited-for-latch"),
                ("cuMemFreeHost", "waited-for-latch"),
            ],
        )

    def test_an_expired_latch_is_a_stall_and_no_contract_violation(self):
        report = self.report("latch --call mem-free --timeout 2 --let-expire", status=1)
        self.assertEqual(kinds(report), ["stall"])
        self.assertGreater(findings(report)[0]["evidence"]["blocked_ms"], 1900)
        self.assertEqual(statuses(report), {"passed", "inconclusive"})

    def test_launch_blocking_is_blamed_on_the_environment(self):
        report = self.report("latch", status=3, CUDA_LAUNCH_BLOCKING="1")
        self.assertEqual(findings(report)[0]["evidence"]["cause"], "launch-blocking")
