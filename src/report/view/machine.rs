//! The driver and the devices.

use indicatif::BinaryBytes;

use super::Block;
use crate::report::model::{InfoMeasurements, Report, name_of};
use crate::units;

pub fn in_short(report: &Report) -> Vec<Block> {
    let driver = report.driver.iter().filter_map(|driver| {
        let version = driver.version.as_ref().or(driver.kernel_module_version.as_ref());
        let version = version.map(|version| format!("{version} ")).unwrap_or_default();
        Some(format!("Driver {version}for CUDA {}", driver.cuda_version.as_ref()?))
    });
    let devices = report
        .devices
        .iter()
        .map(|device| format!("GPU {}: {}, {}", device.index, device.name, device.uuid));
    driver.chain(devices).map(Block::Line).collect()
}

pub fn in_full(report: &Report, measurements: &InfoMeasurements) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut section = |title: String, rows: Vec<(&str, String)>| {
        let rows = rows.into_iter().map(|(name, value)| [name.into(), value]);
        blocks.extend([Block::Heading(title), Block::table(["", ""], rows)]);
    };
    let known = |value: &Option<String>| value.clone().unwrap_or("unknown".into());
    let yes_or_no = |yes| if yes { "yes" } else { "no" }.to_owned();

    if let Some(driver) = &report.driver {
        section(
            "Driver".into(),
            vec![
                ("library", driver.library.clone()),
                ("library version", known(&driver.version)),
                ("kernel module", known(&driver.kernel_module_version)),
                ("CUDA version", known(&driver.cuda_version)),
            ],
        );
    }
    for device in &report.devices {
        let startup = measurements.startups.iter().find(|startup| startup.device == device.uuid);
        section(
            format!("GPU {}: {}", device.index, device.name),
            vec![
                ("UUID", device.uuid.clone()),
                ("PCI address", device.pci_address.clone()),
                ("compute capability", device.compute_capability.clone()),
                ("memory", BinaryBytes(device.memory_bytes).to_string()),
                ("compute mode", name_of(device.compute_mode)),
                ("MIG instance", yes_or_no(device.mig)),
                ("display watchdog", yes_or_no(device.watchdog)),
                (
                    "start-up",
                    startup.map_or("not completed".into(), |startup| {
                        units::millis(startup.duration_ms)
                    }),
                ),
            ],
        );
    }
    let mut variables: Vec<_> = report
        .environment
        .iter()
        .map(|(name, value)| (name.as_str(), format!("\"{value}\"")))
        .collect();
    if variables.is_empty() {
        variables.push(("No variable that affects CUDA is set.", String::new()));
    }
    section("Environment".into(), variables);
    blocks
}
