//! `report`: saved results in any format.

use anyhow::{Context, bail, ensure};

use crate::cli::Global;
use crate::cli::report::ReportArgs;
use crate::report::model::{Body, Report};
use crate::report::output::Format;
use crate::report::saved::{self, Notes, Spool};
use crate::report::text;
use crate::units;

/// Exits as the run itself would have, or as the worst of several.
pub fn run(args: &ReportArgs, global: &Global) -> anyhow::Result<u8> {
    global.simulate.refuse("report")?;
    let mut outputs = args.output.open(global)?;
    outputs.add(args.trace.as_deref(), Format::Trace)?;
    let (mut reports, mut notes, mut kept) = (Spool::new(), Notes::default(), Ok(()));
    saved::read(&args.file, &mut notes, |line, report| {
        if kept.is_ok() {
            kept = reports.push(line, &report);
        }
    });
    kept.context("cannot keep the reports in a temporary file; check TMPDIR")?;
    for skipped in &notes.skipped {
        tracing::warn!("skipped in {}", text::plain(skipped));
    }

    let is_whole = args.nth.is_none() && notes.skipped.is_empty() && notes.unreadable.is_empty();
    outputs.refuse_to_replace_unless(&args.file, |format| {
        is_whole && matches!(format, Format::Json)
    })?;

    let name = saved::name(&args.file);
    let holds = format!("{name} holds {}", units::counted(reports.count(), "report"));
    if let Some(nth) = args.nth {
        if nth > reports.count() {
            notes.conclude()?;
            bail!("--nth is {nth}, but {holds}")
        }
        reports.keep_only(nth as usize - 1);
    }
    ensure!(
        reports.count() <= 1 || (args.output.prometheus.is_none() && args.trace.is_none()),
        "{holds}, and metrics or a trace describe one run; choose it with --nth"
    );
    if args.trace.is_some() {
        for report in reports.iter() {
            ensure!(
                has_timeline(&report?),
                "{name} has no timeline; only `watch --trace` saves one"
            );
        }
    }
    if reports.count() > 0 {
        outputs.deliver_all(&reports)?;
    }
    notes.conclude().map(|()| reports.exit_code())
}

fn has_timeline(report: &Report) -> bool {
    matches!(&report.body, Body::Watch { measurements, .. } if !measurements.timeline.is_empty())
}
