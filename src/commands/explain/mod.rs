//! `explain`: the cause of a fault or a hang, from files that were saved earlier.

mod dump;
mod reports;

use anyhow::{Context, anyhow, ensure};

use super::checkout;
use super::stamp::Stamp;
use crate::analysis::{self, compare, ranks::join};
use crate::cli::Global;
use crate::cli::explain::ExplainArgs;
use crate::evidence::Job;
use crate::report::model::{Body, ExplainMeasurements, ExplainSettings, Report};
use crate::report::saved::{self, Notes};
use reports::Reports;

/// The evidence of a larger job is left in its own reports.
const MOST_SAVED_PROCESSES: usize = 64;

pub fn run(args: &ExplainArgs, global: &Global) -> anyhow::Result<u8> {
    global.simulate.refuse("explain")?;
    let (stamp, outputs) = (Stamp::now(None), args.output.open(global)?);
    let (mut dumps, mut files, mut notes) = (Job::default(), Vec::new(), Notes::default());
    for path in &args.paths {
        if path.is_dir() {
            files.extend(saved::files_in(path, &mut notes));
        } else if dump::is_elf(path).unwrap_or(false) {
            outputs.refuse_to_replace(path)?;
            dump::add(path, &mut dumps)
                .with_context(|| format!("cannot explain {}", path.display()))?;
        } else {
            files.push(path.clone());
        }
    }
    let Reports { parts, carried, signal, files, simulated, checkout, notes: more } =
        Reports::read(&files);
    files.iter().try_for_each(|file| outputs.refuse_to_replace(file))?;
    let count = files.len();
    notes.unreadable.extend(more.unreadable);
    notes.skipped.extend(more.skipped);
    if count == 0 && dumps.dumps.is_empty() {
        notes.conclude()?;
    }
    ensure!(
        count + dumps.dumps.len() > 0,
        "there is no GPU core dump and no report of watch or attach among the files"
    );

    let (mut job, gaps) = join::join(parts).map_err(|why| anyhow!(why))?;
    job.dumps.extend(dumps.dumps);
    let mut findings = analysis::findings(&job);
    carried.apply(&mut findings);
    findings.extend(gaps.into_iter().chain(compare::unused(&notes.unreadable, &notes.skipped)));
    if job.processes.len().max(job.snapshots.iter().map(|it| it.processes.len()).sum())
        > MOST_SAVED_PROCESSES
    {
        job = Job { dumps: job.dumps, ..Job::default() };
    }
    let paths = args.paths.iter().map(|path| saved::name(path)).collect();
    let body = Body::Explain {
        settings: ExplainSettings { paths },
        measurements: ExplainMeasurements { reports: count as u64, evidence: Box::new(job) },
    };
    let report = Report {
        simulated,
        environment: Default::default(),
        checkout: checkout::with_own(checkout, &findings),
        ..stamp.report(body, findings, signal, false)
    };
    outputs.deliver(&report)?;
    notes.conclude().map(|()| report.exit_code())
}
