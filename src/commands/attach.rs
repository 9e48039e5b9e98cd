//! `attach`.

use anyhow::Context;

use super::checkout;
use super::stamp::Stamp;
use crate::analysis::{self, attached};
use crate::cli::Global;
use crate::cli::attach::AttachArgs;
use crate::collect::attach::{Sampler, Settings};
use crate::report::model::{AttachSettings, Body, Checkout, Report};
use crate::system::checkout::roots_of_processes;
use crate::system::signals;

pub fn run(args: &AttachArgs, global: &Global) -> anyhow::Result<u8> {
    global.simulate.refuse("attach")?;
    signals::catch().context("cannot catch signals")?;
    let (outputs, stamp) = (args.output.open(global)?, Stamp::now(None));
    let settings = Settings { duration: args.duration, hang_timeout: args.hang_timeout };
    let mut sampler = Sampler::new(&args.pids, settings)?;
    let is_undecided = |sampler: &Sampler| {
        let diagnoses = || analysis::diagnose(&sampler.job());
        args.hang_timeout.is_some_and(|timeout| {
            attached::is_undecided(&diagnoses(), sampler.followed(), timeout)
        })
    };
    while signals::received().is_none() && (!sampler.has_enough() || is_undecided(&sampler)) {
        sampler.sample();
    }
    if args.gpu && signals::received().is_none() {
        sampler.ask_debugger(args.gpu_timeout);
    }

    let job = sampler.job();
    let mut findings = analysis::findings(&job);
    let measurements = attached::measurements(job);
    if measurements.processes.is_empty() && signals::received().is_none() {
        findings.push(attached::nothing_found(!args.pids.is_empty()));
    }
    let pids = measurements.processes.iter().map(|process| process.pid).collect();
    let checkout = checkout::with_own(Checkout::at(roots_of_processes(pids)), &findings);
    let settings = AttachSettings {
        pids: args.pids.clone(),
        duration_s: args.duration.as_secs_f64(),
        hang_timeout_s: args.hang_timeout.map(|timeout| timeout.as_secs_f64()),
        gpu: args.gpu,
        gpu_timeout_s: args.gpu_timeout.as_secs_f64(),
    };
    let report =
        stamp.report(Body::Attach { settings, measurements }, findings, signals::received(), false);
    // This process's own variables say nothing about the job.
    let report = Report {
        simulated: sampler.is_simulated(),
        environment: Default::default(),
        checkout,
        ..report
    };
    outputs.deliver(&report)?;
    Ok(report.exit_code())
}
