from support import GpuTest, findings


class Info(GpuTest):
    def test_a_device_can_be_named_by_uuid_and_by_pci_address(self):
        device = self.report("info")["devices"][0]
        for name in [device["uuid"][:12], device["pci_address"]]:
            self.assertEqual(self.report(f"info --device {name}")["devices"], [device])

    def test_hidden_devices_are_explained(self):
        report = self.report("info", status=3, CUDA_VISIBLE_DEVICES="")
        self.assertEqual(findings(report)[0]["evidence"]["cause"], "no-device")
