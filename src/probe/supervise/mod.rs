//! Running workers under deadlines. Nothing here calls the driver.

mod child;
mod deadline;
mod retry;

use std::io;
use std::process::ExitStatus;
use std::thread;
use std::time::{Duration, Instant};

use crate::cuda::ThreadView;
use crate::probe::observe::Log;
use crate::probe::worker::protocol::{Failure, Job};
use crate::system::signals;
use crate::system::simulation::Simulation;
use child::Child;
pub use deadline::Limits;
use deadline::Watch;
pub use retry::run;

const TICK: Duration = Duration::from_millis(5);
/// How long a killed worker gets to go when the verdict is urgent.
const URGENT_GRACE: Duration = Duration::from_millis(600);

/// How a worker's job ended.
#[derive(Clone, Debug)]
pub enum Ending {
    Finished,
    Failed(Failure),
    Hung(Stuck),
    /// The deadline came. `hung` is whether it had stood still for the hang timeout by then.
    Overdue {
        stuck: Option<Stuck>,
        hung: bool,
    },
    /// It ended without a word. `output` is the last that it printed.
    Died {
        status: ExitStatus,
        output: String,
    },
    /// A signal stopped the worker alone, and none resumed it.
    LeftStopped(Duration),
    Interrupted(Option<Stuck>),
}

/// A thread that has made no progress for some time.
#[derive(Clone, Debug)]
pub struct Stuck {
    pub thread: ThreadView,
    pub for_time: Duration,
}

/// One worker, and all that is known of it.
pub struct Run {
    pub job: Job,
    pub log: Log,
    /// None while it runs.
    pub ending: Option<Ending>,
    /// The process id of a worker that was killed and would not go.
    pub left_behind: Option<u32>,
}

impl Run {
    pub fn new(job: Job) -> Self {
        Self { log: Log::new(&job), job, ending: None, left_behind: None }
    }

    /// A new run, which knows what this one knew of the driver and the devices.
    pub fn sibling(&self, job: Job) -> Self {
        let mut run = Self::new(job);
        (run.log.driver, run.log.devices) = (self.log.driver.clone(), self.log.devices.clone());
        run
    }

    fn leaves_device_usable(&self) -> bool {
        let interrupted = matches!(self.ending, Some(Ending::Interrupted(_)));
        self.has_finished()
            || (self.log.startup.is_some() && self.left_behind.is_none() && !interrupted)
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.ending, Some(Ending::Finished))
    }
}

/// Gives each run that has not ended one worker.
///
/// Devices are probed at once, and neighbouring runs on one device in turn. A run is never
/// started once the one before it has found the device unusable, or been interrupted.
fn attempt(
    runs: &mut [Run],
    limits: Limits,
    simulation: Option<&Simulation>,
    mut on_tick: impl FnMut(&[Run]),
) {
    let mut workers: Vec<Option<Worker>> = runs.iter().map(|_| None).collect();
    loop {
        for index in 0..runs.len() {
            let before = index
                .checked_sub(1)
                .filter(|&before| runs[before].job.devices == runs[index].job.devices);
            let its_turn = before.is_none_or(|before| {
                workers[before].is_none() && runs[before].leaves_device_usable()
            });
            let run = &mut runs[index];
            if its_turn && run.ending.is_none() && workers[index].is_none() {
                match Child::spawn(run.job.clone(), simulation) {
                    Ok(child) => {
                        workers[index] =
                            Some(Worker { child, watch: Watch::new(limits), give_up: None })
                    }
                    Err(error) => run.ending = Some(Ending::Failed(error.into())),
                }
                run.log.open();
            }
        }
        if workers.iter().all(Option::is_none) {
            return;
        }
        thread::sleep(TICK);
        for (worker, run) in workers.iter_mut().zip(&mut *runs) {
            worker.take_if(|worker| worker.tend(run, limits));
        }
        on_tick(runs);
    }
}

struct Worker {
    child: Child,
    watch: Watch,
    /// When to stop waiting for it to go, once it has been killed.
    give_up: Option<Instant>,
}

impl Worker {
    /// Takes in what the worker has done since the last tick, and says whether it is over.
    fn tend(&mut self, run: &mut Run, limits: Limits) -> bool {
        // Asked first, so that a dead worker's last words are read below.
        let exit = self.child.exit_status();
        if run.ending.is_none() {
            run.ending = self
                .look(&mut run.log, exit)
                .unwrap_or_else(|error| Some(Ending::Failed(error.into())));
        }
        let Some(ending) = &run.ending else { return false };
        if exit.is_some() {
            return true;
        }
        let give_up = self.give_up.get_or_insert_with(|| {
            tracing::debug!(pid = self.child.id(), ?ending, "ending the worker");
            self.child.kill();
            // Tearing a context down can take seconds, and the next job may need the GPU.
            Instant::now()
                + if matches!(ending, Ending::Finished) {
                    limits.hang.max(URGENT_GRACE)
                } else {
                    URGENT_GRACE
                }
        });
        if signals::received().is_some() || limits.is_overdue() {
            *give_up = (*give_up).min(Instant::now() + URGENT_GRACE);
        }
        run.left_behind = (Instant::now() >= *give_up).then(|| self.child.id());
        run.left_behind.is_some()
    }

    fn look(&mut self, log: &mut Log, exit: Option<ExitStatus>) -> io::Result<Option<Ending>> {
        let messages = self.child.messages()?;
        let heard = !messages.is_empty();
        for message in messages {
            tracing::trace!(pid = self.child.id(), ?message);
            log.on_message(message);
        }
        log.read(self.child.record());

        let header = self.child.record().header();
        Ok(match (log.result.clone(), exit) {
            (Some(Ok(())), _) => Some(Ending::Finished),
            (Some(Err(failure)), _) => Some(Ending::Failed(failure)),
            // A signal to the whole process group can catch a worker before it ignores them.
            _ if signals::received().is_some() && exit.is_none_or(signals::is_interruption) => {
                Some(Ending::Interrupted(self.watch.most_stuck(header)))
            }
            (None, Some(status)) => Some(Ending::Died { status, output: self.child.last_output() }),
            (None, None) => {
                let ready = log.startup.is_some();
                let hung = self.watch.tick(header, ready, heard, self.child.is_stopped());
                hung.or_else(|| self.watch.overdue(header, ready))
            }
        })
    }
}
