//! A row for each GPU.

use indicatif::BinaryBytes;

use super::{Block, Table, latch};
use crate::report::model::{
    CheckMeasurements, CheckSettings, CheckStatus, DeviceResult, Report, Verdict, WaitMode, name_of,
};
use crate::units;

const NOT_REACHED: &str = "-";

pub fn blocks(report: &Report, settings: &CheckSettings, found: &CheckMeasurements) -> Vec<Block> {
    if found.results.is_empty() {
        return Vec::new();
    }
    let index = |result: &DeviceResult| {
        report.device(&result.device).map_or(result.device.clone(), |gpu| gpu.index.to_string())
    };
    let verdicts = found.results.iter().map(|result| {
        let soaks = found.soak_runs.iter().filter(|run| run.device == result.device);
        [
            index(result),
            report.device(&result.device).map(|gpu| gpu.pci_address.clone()).unwrap_or_default(),
            name_of(result.verdict),
            result.startup_ms.map_or(NOT_REACHED.into(), units::millis),
            contract(found, result).map_or(NOT_REACHED.into(), name_of),
            units::count(soaks.map(|run| run.iterations_completed).fold(0, u64::saturating_add)),
            units::count(result.stall_count),
        ]
    });
    let medians = found.results.iter().map(|result| {
        let medians = settings.wait.iter().map(|&wait| median(found, result, wait));
        [index(result)].into_iter().chain(medians).collect()
    });
    let health = found.results.iter().filter_map(|result| {
        let health = result.health.as_ref()?;
        let known = |text: Option<String>| text.unwrap_or("unknown".into());
        let remapping = match (health.remapping_failed, health.remapping_pending) {
            (Some(true), _) => "failed",
            (_, Some(true)) => "pending",
            (_, Some(false)) => "none pending",
            (_, None) => "unknown",
        };
        Some([
            index(result),
            known(health.memory.map(|memory| BinaryBytes(memory.free_bytes).to_string())),
            known(health.memory.map(|memory| BinaryBytes(memory.used_bytes).to_string())),
            known(health.uncorrected_ecc_errors.map(units::count)),
            remapping.into(),
        ])
    });
    let health: Vec<_> = health.collect();
    let mut blocks = vec![
        Block::Verbose(
            found.latch_runs.iter().flat_map(|run| latch::blocks(report, run)).collect(),
        ),
        Block::Heading("Verdict for each GPU".into()),
        Block::table(
            [">GPU", "PCI address", "verdict", ">start-up", "event contract", ">rounds", ">stalls"],
            verdicts,
        ),
        Block::Heading("Median time for a round".into()),
        Block::Table(Table {
            header: ["GPU".into()].into_iter().chain(settings.wait.iter().map(name_of)).collect(),
            rows: medians.collect(),
            right_aligned: (0..=settings.wait.len()).collect(),
        }),
    ];
    if !health.is_empty() {
        blocks.extend([
            Block::Heading("Memory".into()),
            Block::table([">GPU", ">free", ">in use", ">uncorrected errors", "remapping"], health),
        ]);
    }
    blocks
}

pub fn summary(settings: &CheckSettings, found: &CheckMeasurements) -> String {
    let passed = found.results.iter().filter(|result| result.verdict == Verdict::Pass).count();
    let gpus = settings.expect_gpus.unwrap_or(0).max(found.results.len() as u64);
    format!("{passed} of {} passed", units::counted(gpus, "GPU"))
}

/// The worst status of any question put to a GPU.
fn contract(found: &CheckMeasurements, result: &DeviceResult) -> Option<CheckStatus> {
    let checks = &found.latch_runs.iter().find(|run| run.device == result.device)?.contract;
    [CheckStatus::Violated, CheckStatus::Inconclusive, CheckStatus::Passed]
        .into_iter()
        .find(|&status| checks.iter().any(|check| check.status == status))
}

fn median(found: &CheckMeasurements, result: &DeviceResult, wait: WaitMode) -> String {
    let run = found.soak_runs.iter().find(|run| run.device == result.device && run.wait == wait);
    // One stall can use up the mode's whole time.
    if run.is_some_and(|run| run.stall_count > 0 && run.stall_count >= run.iterations_completed / 2)
    {
        return "stalled".into();
    }
    let latency = run.and_then(|run| run.latency.as_ref());
    latency.map_or(NOT_REACHED.into(), |latency| units::micros(latency.p50_us))
}
