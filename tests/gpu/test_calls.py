import json

from support import GpuTest, busy_cores, start


def verdicts(report):
    return {
        call["name"]: [
            (call[held]["outcome"], call[held]["stalls_other_launches"])
            for held in ["non_blocking", "blocking"]
        ]
        for call in report["measurements"]["runs"][0]["calls"]
    }


class Calls(GpuTest):
    def test_what_cuda_documents_is_what_is_measured(self):
        seen = verdicts(self.report("calls"))
        returns, waits = ("returns", None), ("waits", False)
        self.assertEqual(seen["launch-kernel"], [returns, returns])
        self.assertEqual(seen["stream-synchronize"], [waits, waits])
        self.assertEqual(seen["stream-synchronize-legacy"], [returns, waits])

    def test_the_simulated_driver_behaves_as_the_real_one(self):
        simulated = json.loads(start("calls --simulate").communicate(timeout=300)[0])
        self.maxDiff = None
        self.assertEqual(verdicts(simulated), verdicts(self.report("calls")))

    def test_a_busy_host_changes_no_verdict(self):
        quiet = verdicts(self.report("calls"))
        with busy_cores():
            self.assertEqual(verdicts(self.report("calls")), quiet)
