//! Measuring whether a call waits for the latch, and whom it holds up meanwhile.

use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use super::{Bench, Case, Trial};
use crate::abi::clock;
use crate::cuda::{self, Event, Stream};
use crate::probe::experiments::decide::{self, Decision, Try, decide};
use crate::probe::experiments::hold::{Latch, Patience};
use crate::probe::worker::protocol::{Failure, Message};
use crate::probe::worker::{Helper, Rig};
use crate::report::model::{Behaviour, CallOutcome, CallResult};
use crate::units;

/// How often a bystander repeats its call.
const BYSTANDER_PACE: Duration = Duration::from_millis(2);

pub fn run(rig: &'static Rig, cases: &[&'static Case]) -> Result<(), Failure> {
    let mut stage = Stage::new(rig, Stream::non_blocking()?)?;
    if stage.launch_waits()?.is_some_and(|decision| decision.waits) {
        return Err(Failure::LaunchWaits);
    }
    let (non_blocking, blocking) = (stage.bench.held, Stream::blocking()?);
    for case in cases {
        let mut holding = |stream| {
            stage.bench.held = stream;
            stage.measure(|bench| case.prepare(bench))
        };
        let (non_blocking, blocking) = (holding(non_blocking)?, holding(blocking)?);
        rig.send(Message::Call(CallResult { case: case.describe(), non_blocking, blocking }));
    }
    Ok(())
}

/// A latch, and the streams around it.
pub struct Stage {
    pub latch: Latch,
    pub bench: Bench,
    bystanders_stream: Stream,
}

/// Whether another thread's launch, and its creation of an event, waited too.
type Stalled = Option<[bool; 2]>;

impl Stage {
    pub fn new(rig: &'static Rig, held: Stream) -> Result<Self, Failure> {
        Ok(Self {
            bench: Bench::new(rig, held)?,
            bystanders_stream: Stream::non_blocking()?,
            latch: Latch::new(rig, held)?,
        })
    }

    /// Whether the launch of the latch itself waits for the latch.
    pub fn launch_waits(&mut self) -> Result<Option<Decision<()>>, Failure> {
        decide(|hold| {
            let window = self.latch.hold(self.bench.held, Patience::of(hold))?;
            window.release()?;
            Ok((!window.was_suspended()).then_some((window.launch, ())))
        })
    }

    pub fn measure(
        &mut self,
        prepare: impl Fn(&Bench) -> Result<Trial, Failure>,
    ) -> Result<Behaviour, Failure> {
        let mut unsupported = false;
        let decision = decide(|hold| {
            let mut trial = prepare(&self.bench)?;
            let tried = self.try_once(&mut trial, hold)?;
            unsupported = trial.is_unsupported();
            trial.clean_up()?;
            // One try is enough to learn that a call is missing.
            Ok(if unsupported { Some(Default::default()) } else { tried })
        })?;
        if unsupported {
            return Ok(Behaviour::unmeasured(CallOutcome::Unsupported));
        }
        let Some(Decision { waits, timing, noted }) = decision else {
            return Ok(Behaviour::unmeasured(CallOutcome::Inconclusive));
        };
        let stalled = noted.filter(|_| waits);
        Ok(Behaviour {
            outcome: if waits { CallOutcome::Waits } else { CallOutcome::Returns },
            duration_us: Some(units::to_micros(timing.duration)),
            released_after_us: timing.let_go_after.map(units::to_micros),
            stalls_other_launches: stalled.map(|[launch, _]| launch),
            stalls_other_event_creation: stalled.map(|[_, creation]| creation),
        })
    }

    fn try_once(&mut self, trial: &mut Trial, hold: Duration) -> Try<Stalled> {
        let rig = self.bench.rig;
        let mut bystanders = Vec::new();
        if !decide::is_first(hold) {
            // They take turns, since a blocked creation could itself hold up a launch.
            let launch = self.bench.launcher(rig.kernels, self.bystanders_stream);
            bystanders.push(Bystander::ready(rig, [hold / 8, hold * 3 / 8], launch)?);
            bystanders.push(Bystander::ready(rig, [hold / 2, hold * 3 / 4], || {
                Event::untimed().map(drop)
            })?);
        }

        let window = self.latch.hold(self.bench.held, Patience::of(hold))?;
        bystanders.iter().for_each(Bystander::go);
        let timing = trial.make(&window)?;
        window.release()?;
        let (released_ns, suspended) = (window.released_ns().unwrap_or(0), window.was_suspended());
        drop(window);

        let stalled: Vec<_> = bystanders
            .into_iter()
            .map(|bystander| bystander.was_stalled(released_ns))
            .collect::<Result<_, _>>()?;
        let Some(timing) = timing.filter(|_| !suspended) else { return Ok(None) };
        Ok(match stalled[..] {
            [Some(launch), Some(creation)] => Some((timing, Some([launch, creation]))),
            [_, _] if timing.let_go_after.is_some() => None,
            _ => Some((timing, None)),
        })
    }
}

/// A thread that makes a call of its own, over and over, during one part of the hold.
struct Bystander {
    go: SyncSender<u64>,
    /// When its last call began and ended.
    thread: Helper<Option<[u64; 2]>>,
}

impl Bystander {
    fn ready(
        rig: &'static Rig,
        [from, until]: [Duration; 2],
        call: impl Fn() -> cuda::Result + Send + 'static,
    ) -> Result<Self, Failure> {
        let ((go, gone), (ready, is_ready)) = (mpsc::sync_channel(1), mpsc::channel());
        let thread = rig.spawn("bystander", move || {
            // A thread's first call sets things up, so it is made before the window.
            call()?;
            let _ = ready.send(());
            let Ok(opened_ns) = gone.recv() else { return Ok(None) };
            thread::sleep(from);
            let mut last = None;
            while let began_ns = clock::now_ns()
                && clock::between(opened_ns, began_ns) < until
            {
                call()?;
                last = Some([began_ns, clock::now_ns()]);
                thread::sleep(BYSTANDER_PACE);
            }
            Ok(last)
        })?;
        let _ = is_ready.recv();
        Ok(Self { go, thread })
    }

    fn go(&self) {
        let _ = self.go.send(clock::now_ns());
    }

    /// None if the thread did not get to make a call in time.
    fn was_stalled(self, released_ns: u64) -> Result<Option<bool>, Failure> {
        let last = self.thread.join()?.filter(|&[began_ns, _]| began_ns < released_ns);
        Ok(last.map(|[_, ended_ns]| ended_ns >= released_ns))
    }
}
