//! The saved reports among the files.

use std::path::{Path, PathBuf};
use std::thread;

use crate::analysis::carried::Carried;
use crate::analysis::ranks::join::Part;
use crate::evidence::Job;
use crate::report::model::{Body, Checkout};
use crate::report::saved::{self, Notes};

/// Of more reports than this, the frames of libraries are dropped, to save memory.
const MOST_WHOLE: usize = 256;
const MOST_READERS: usize = 16;

#[derive(Default)]
pub struct Reports {
    pub parts: Vec<Part>,
    pub carried: Carried,
    /// The first signal that interrupted a run.
    pub signal: Option<i32>,
    /// The file of each report.
    pub files: Vec<PathBuf>,
    pub simulated: bool,
    pub checkout: Checkout,
    pub notes: Notes,
}

impl Reports {
    /// Reads the files side by side, and keeps their order.
    pub fn read(files: &[PathBuf]) -> Self {
        let read = |share: &[PathBuf]| {
            let mut reports = Self::default();
            share.iter().for_each(|file| reports.add(file, files.len() > MOST_WHOLE));
            reports
        };
        let readers = thread::available_parallelism().map_or(1, usize::from).min(MOST_READERS);
        thread::scope(|scope| {
            let shares = files.chunks(files.len().div_ceil(readers).max(1));
            let readers: Vec<_> = shares.map(|share| scope.spawn(move || read(share))).collect();
            let results = readers.into_iter().map(|it| it.join().expect("a reader does not panic"));
            results.fold(Self::default(), Self::join)
        })
    }

    fn join(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        self.carried.join(other.carried);
        self.signal = self.signal.or(other.signal);
        self.files.extend(other.files);
        self.simulated |= other.simulated;
        self.checkout.add(other.checkout);
        self.notes.unreadable.extend(other.notes.unreadable);
        self.notes.skipped.extend(other.notes.skipped);
        self
    }

    fn add(&mut self, path: &Path, abridges: bool) {
        let (name, mut others) = (saved::name(path), Vec::new());
        saved::read(path, &mut self.notes, |line, report| {
            self.checkout.add(report.known_checkout());
            let (mut evidence, is_unfinished) = match report.body {
                Body::Watch { measurements: it, .. } => {
                    (it.evidence, it.exit_code.or(report.signal).is_none() && !it.killed_on_hang)
                }
                Body::Attach { measurements, .. } => (measurements.evidence, false),
                body => return others.push(body.command()),
            };
            evidence.iter_mut().filter(|_| abridges).for_each(|job| abridge(job));
            self.files.push(path.into());
            self.simulated |= report.simulated;
            self.carried.add_report(report.findings, evidence.is_some());
            self.signal = self.signal.or(report.signal);
            let name = if line > 1 { format!("{name}, line {line},") } else { name.clone() };
            let job = evidence.map(|job| *job).or(is_unfinished.then(Job::default));
            self.parts.extend(job.map(|job| Part { name, job, is_unfinished }));
        });
        self.notes
            .skipped
            .extend(others.first().map(|command| format!("{name}: a report of {command}")));
    }
}

fn abridge(job: &mut Job) {
    job.processes.iter_mut().for_each(|process| process.stacks.abridge());
    for state in job.snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.processes) {
        state.stacks.abridge();
        let is_own = |stack| state.stacks.frames(stack).any(|frame| frame.is_users());
        state.threads.retain(|it| {
            it.call.is_some()
                || it.callback.is_some()
                || it.holds_gil
                || is_own(it.stack)
                || it.tid == state.pid
        });
        state.threads.shrink_to_fit();
    }
}
