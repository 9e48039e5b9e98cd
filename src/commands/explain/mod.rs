//! `explain`: the cause of a fault or a hang, from files that were saved earlier.

mod dump;

use anyhow::{Context, ensure};

use super::stamp::Stamp;
use crate::analysis;
use crate::cli::Global;
use crate::cli::explain::ExplainArgs;
use crate::evidence::Job;
use crate::report::model::{Body, ExplainMeasurements, ExplainSettings, Report};

pub fn run(args: &ExplainArgs, global: &Global) -> anyhow::Result<u8> {
    global.simulate.refuse("explain")?;
    let (stamp, outputs) = (Stamp::now(None), args.output.open(global)?);
    let mut job = Job::default();
    for path in &args.paths {
        let mut add = || {
            ensure!(dump::is_elf(path)?, "it is not a GPU core dump: it is not an ELF file");
            dump::add(path, &mut job)
        };
        add().with_context(|| format!("cannot explain {}", path.display()))?;
    }

    let findings = analysis::findings(&job);
    let paths = args.paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    let body = Body::Explain {
        settings: ExplainSettings { paths },
        measurements: ExplainMeasurements { evidence: Box::new(job) },
    };
    let report =
        Report { environment: Default::default(), ..stamp.report(body, findings, None, false) };
    outputs.deliver(&report)?;
    Ok(report.exit_code())
}
