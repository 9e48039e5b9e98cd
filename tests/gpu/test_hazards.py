from support import GpuTest


class Hazards(GpuTest):
    def test_every_harmless_hazard_reproduces_whatever_is_inherited(self):
        inherited = {"CUDA_LAUNCH_BLOCKING": "1", "CUDA_MODULE_LOADING": "EAGER"}
        report = self.report("hazards", CUDA_DEVICE_MAX_CONNECTIONS="1", **inherited)
        for hazard in report["measurements"]["runs"][0]["hazards"]:
            faults = hazard["name"] == "callback-after-error"
            expected = ("skipped", "not-tested") if faults else ("reproduced", "worked")
            self.assertEqual((hazard["status"], hazard["cure"]), expected, hazard)
