//! `watch`.

mod bulletin;
mod outlet;

use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{slice, thread};

use anyhow::{Context, ensure};
use console::Term;

use super::stamp::Stamp;
use crate::analysis::watch::{self as diagnose, measurements};
use crate::cli::Global;
use crate::cli::simulate::Exercises;
use crate::cli::watch::WatchArgs;
use crate::launch::program::{self, Program};
use crate::launch::relay::{self, Relay};
use crate::probe::environment;
use crate::report::model::{Body, Driver, Finding, Report, Severity, WatchSettings};
use crate::report::output::{Format, Outputs, write_to_stream};
use crate::report::text::{self, Page};
use crate::report::{brief, view};
use crate::units;
use crate::watch::Watcher;
use bulletin::Bulletin;
use outlet::Outlet;

const KILLED_ON_HANG: u8 = 124;
const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
/// How often the results so far are saved.
const REFRESH: Duration = Duration::from_secs(2);

pub fn run(args: &WatchArgs, global: &Global) -> anyhow::Result<u8> {
    ensure!(
        !global.json,
        "the program keeps standard output, so watch cannot print JSON; save it with -o FILE"
    );
    // What the program does is not known, so any fault may strike.
    let exercises = Exercises {
        launches: u64::MAX,
        host_functions_until: u64::MAX,
        elapsed_queries: true,
        frees: true,
        records_under_latch: true,
        stall_limit: args.limits().threshold,
        ..Exercises::default()
    };
    let stamp = Stamp::now(global.simulate.resolve(&exercises)?);
    Ok(watch(args, global, stamp).unwrap_or_else(|error| {
        complain(&error);
        OWN_FAILURE
    }))
}

/// How the run ended.
#[derive(Default)]
struct Ending {
    status: Option<ExitStatus>,
    killed_on_hang: bool,
    findings: Vec<Finding>,
}

struct Session<'a> {
    args: &'a WatchArgs,
    quiet: bool,
    stamp: Stamp,
    watcher: Watcher,
}

fn watch(args: &WatchArgs, global: &Global, stamp: Stamp) -> anyhow::Result<u8> {
    let mut relay = Relay::new(args.dump_signal).context("cannot catch signals")?;
    let mut outputs = args.output.open(global)?;
    outputs.add(args.trace.as_deref(), Format::Trace)?;
    let mut command = Command::new(&args.program[0]);
    command.args(&args.program[1..]);
    let watcher = Watcher::new(&mut command, args.limits(), stamp.simulation.as_ref())?;
    let mut session = Session { args, quiet: global.quiet, stamp, watcher };

    thread::scope(|scope| {
        let printer = Outlet::start(scope, |text: String| print(&text))?;
        let saver = Outlet::start(scope, |report: Report| outputs.refresh(&report))?;
        let mut program = match Program::spawn(&mut command, relay.inherited) {
            Ok(program) => program,
            Err(error) => return session.not_started(error, &outputs),
        };
        if let Err(error) = relay.start_witness() {
            tracing::debug!(%error, "a signal to the whole group may reach the program twice");
        }
        let ending = session.supervise(
            &mut program,
            &mut relay,
            &printer,
            outputs.has_files().then_some(&saver),
        );
        relay.retire();

        let report = session.report(Some(&ending));
        saver.finish();
        let saved = outputs.save(slice::from_ref(&report));
        printer.finish();
        session.show(&report);
        let has_error = report.findings.iter().any(|finding| finding.severity == Severity::Error);
        saved.as_ref().err().into_iter().for_each(complain);
        Ok(match ending.status.filter(|_| !ending.killed_on_hang) {
            None => KILLED_ON_HANG,
            Some(status) if status.success() && saved.is_err() => OWN_FAILURE,
            Some(status) if status.success() => {
                args.error_exitcode.filter(|_| has_error).unwrap_or(0)
            }
            Some(status) => pass_on(status),
        })
    })
}

impl Session<'_> {
    fn supervise(
        &mut self,
        program: &mut Program,
        relay: &mut Relay,
        printer: &Outlet<String>,
        saver: Option<&Outlet<Report>>,
    ) -> Ending {
        let mut bulletin = Bulletin::new(self.quiet, self.stamp.simulation.is_some());
        let (mut ending, mut saved) = (Ending::default(), Instant::now());
        while program.status.is_none() && !ending.killed_on_hang {
            if self.watcher.tick(program, relay) {
                bulletin.begin_dump(self.watcher.snapshots());
            }
            let news = bulletin.news(&self.watcher);
            if let Some(saver) = saver.filter(|_| news.is_some() || saved.elapsed() >= REFRESH) {
                saver.offer(self.report(None));
                saved = Instant::now();
            }
            news.into_iter().for_each(|news| printer.offer(news));
            if self.args.kill_on_hang
                && program.status.is_none()
                && bulletin.has_hang(&self.watcher)
            {
                ending.killed_on_hang = true;
                ending.findings.extend(
                    self.watcher.kill(program, relay).into_iter().map(diagnose::left_behind),
                );
            }
        }
        self.watcher.finish(program);
        if self.watcher.logs().next().is_none() {
            ending
                .findings
                .push(diagnose::nothing_seen(program::bar_to_preloading(&self.args.program[0])));
        }
        Ending { status: program.status, ..ending }
    }

    fn not_started(&mut self, error: io::Error, outputs: &Outputs) -> anyhow::Result<u8> {
        let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
        let error = anyhow::Error::new(error)
            .context(format!("cannot run {}", self.args.program[0].display()));
        complain(&error);
        let finding = Finding::setup("not-started", format!("{error:#}"))
            .remedy("Check the program's name, PATH and permissions.");
        let report = self.report(Some(&Ending { findings: vec![finding], ..Ending::default() }));
        outputs.save(&[report]).map(|()| status)
    }

    /// With no ending, it is a report of the results so far.
    fn report(&mut self, ending: Option<&Ending>) -> Report {
        self.watcher.count();
        let Self { args, stamp, watcher, .. } = self;
        let (limits, logs) = (args.limits(), Vec::from_iter(watcher.logs()));
        let status = ending.and_then(|ending| ending.status);

        let mut seen = measurements::of(&logs, watcher.dropped_processes(), ending.is_some());
        seen.exit_code = status.and_then(|status| status.code());
        seen.killed_on_hang = ending.is_some_and(|ending| ending.killed_on_hang);
        if args.trace.is_some() {
            seen.timeline = logs
                .iter()
                .flat_map(|log| measurements::timeline(log, watcher.started_ns))
                .collect();
        }
        let mut findings = diagnose::findings(
            logs.iter().copied(),
            limits,
            environment::launches_block(&stamp.environment),
        );
        findings.extend(diagnose::incomplete(&seen.dropped));
        findings.extend(ending.into_iter().flat_map(|ending| ending.findings.clone()));

        let settings = WatchSettings {
            program: args.program.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            threshold_ms: units::to_millis(limits.threshold),
            hang_timeout_s: limits.hang.as_secs_f64(),
            init_timeout_s: limits.init.as_secs_f64(),
            kill_on_hang: args.kill_on_hang,
            error_exitcode: args.error_exitcode,
            dump_signal: args.dump_signal,
        };
        let body = Body::Watch { settings, measurements: seen };
        let report = stamp.report(
            body,
            findings,
            status.and_then(|status| status.signal()),
            ending.is_none(),
        );
        let driver =
            logs.iter().find_map(|log| log.driver.as_deref()).filter(|_| !report.simulated);
        Report { driver: driver.map(|library| Driver::at(library.as_ref())), ..report }
    }

    fn show(&self, report: &Report) {
        let mut page = Page::for_terminal(&Term::stderr());
        print(&if self.args.output.brief {
            brief::render(report)
        } else if self.quiet {
            let errors =
                report.findings.iter().filter(|finding| finding.severity == Severity::Error);
            if report.simulated && errors.clone().next().is_some() {
                page.block(&view::Block::Heading(view::title(report)));
            }
            errors.for_each(|finding| page.finding(finding, None));
            page.finish()
        } else {
            format!("\n{}", text::render(report, page))
        });
    }
}

fn pass_on(status: ExitStatus) -> u8 {
    status.signal().into_iter().for_each(relay::die_of);
    // The first process of a container cannot signal itself.
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8
}

fn complain(error: &anyhow::Error) {
    print(&format!("error: {}\n", text::plain(&format!("{error:#}"))));
}

fn print(text: &str) {
    // Standard error may be closed, and then there is nobody to tell.
    let _ = write_to_stream(io::stderr(), text);
}
