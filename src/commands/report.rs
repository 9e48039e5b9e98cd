//! `report`: saved results in any format.

use anyhow::{bail, ensure};

use crate::cli::Global;
use crate::cli::report::ReportArgs;
use crate::report::model::{Body, Report};
use crate::report::output::Format;
use crate::report::saved::{self, Notes};
use crate::report::text;
use crate::units;

/// Exits as the run itself would have, or as the worst of several.
pub fn run(args: &ReportArgs, global: &Global) -> anyhow::Result<u8> {
    global.simulate.refuse("report")?;
    let mut outputs = args.output.open(global)?;
    outputs.add(args.trace.as_deref(), Format::Trace)?;
    let (mut reports, mut notes) = (Vec::new(), Notes::default());
    saved::read(&args.file, &mut notes, |line, report| reports.push((line, report)));
    reports.sort_by_key(|(line, _)| *line);
    let reports: Vec<_> = reports.into_iter().map(|(_, report)| report).collect();
    for skipped in &notes.skipped {
        tracing::warn!("skipped in {}", text::plain(skipped));
    }

    let holds = format!(
        "{} holds {}",
        saved::name(&args.file),
        units::counted(reports.len() as u64, "report")
    );
    let chosen = match args.nth.map(|nth| nth as usize) {
        None => &reports[..],
        Some(nth) if nth <= reports.len() => &reports[nth - 1..nth],
        Some(nth) => {
            notes.conclude()?;
            bail!("--nth is {nth}, but {holds}")
        }
    };
    ensure!(
        chosen.len() <= 1 || (args.output.prometheus.is_none() && args.trace.is_none()),
        "{holds}, and metrics or a trace describe one run; choose it with --nth"
    );
    ensure!(
        args.trace.is_none() || chosen.iter().all(has_timeline),
        "{} has no timeline; only `watch --trace` saves one",
        saved::name(&args.file)
    );
    if !chosen.is_empty() {
        outputs.deliver_all(chosen)?;
    }
    notes.conclude()?;
    Ok(chosen.iter().max_by_key(|report| report.verdict).map_or(0, Report::exit_code))
}

fn has_timeline(report: &Report) -> bool {
    matches!(&report.body, Body::Watch { measurements, .. } if !measurements.timeline.is_empty())
}
