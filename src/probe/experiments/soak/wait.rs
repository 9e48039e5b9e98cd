//! The ways to wait for a round.
//!
//! None gives up by itself: a wait that never ends is what the supervisor is there to report.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::abi::Code;
use crate::abi::clock;
use crate::cuda::{self, Event, HostFunction, Mapped, Scheduling, StampCell, Stream};
use crate::probe::experiments::latch::Elapsed;
use crate::probe::record::Sample;
use crate::probe::worker::protocol::Failure;
use crate::probe::worker::{Helper, Rig};
use crate::report::model::WaitMode;
use crate::units;

/// How long `hybrid` polls before it hands the wait over.
const BRIEFLY: Duration = Duration::from_micros(50);
/// A host function never runs after a device error, so its waiter looks for one this often.
const ERROR_CHECK: Duration = Duration::from_millis(50);
/// How often `flag` reads the counter between two queries: for about 100 µs.
const LOOKS_BETWEEN_QUERIES: u32 = 1 << 18;
/// How long a watched round is looked at before its ordinary wait takes over.
const LONGEST_WATCH: Duration = Duration::from_millis(10);
/// `event` asks for the elapsed time too early in one round of this many.
const EARLY_QUERY_EVERY: u64 = 64;

pub fn scheduling(mode: WaitMode) -> Scheduling {
    match mode {
        WaitMode::Yield => Scheduling::Yield,
        WaitMode::Block | WaitMode::Hybrid => Scheduling::Block,
        WaitMode::Poll | WaitMode::Flag | WaitMode::Spin | WaitMode::Event | WaitMode::Callback => {
            Scheduling::Spin
        }
    }
}

/// A stream, with all that a round on it needs.
pub struct Lane {
    pub cell: Mapped<StampCell>,
    stream: Stream,
    start: Event,
    end: Event,
    launches: u64,
    wake_up: &'static WakeUp,
}

struct WakeUp {
    count: AtomicU64,
    waiter: Thread,
}

impl HostFunction for WakeUp {
    fn run(&self) {
        self.count.fetch_add(1, Release);
        self.waiter.unpark();
    }
}

impl Lane {
    /// Must be called on the thread that will wait.
    pub fn new() -> cuda::Result<Self> {
        let wake_up = WakeUp { count: AtomicU64::new(0), waiter: thread::current() };
        Ok(Self {
            cell: Mapped::new()?,
            stream: Stream::non_blocking()?,
            start: Event::timed()?,
            end: Event::timed()?,
            launches: 0,
            wake_up: Box::leak(Box::new(wake_up)),
        })
    }

    #[inline]
    fn has_stored(&self, round: u64) -> bool {
        self.cell.host.ticket.load(Acquire) >= round
    }

    /// The result lands before the driver reports it, so a look now saves a cache miss then.
    #[inline]
    fn prefetch(&self) {
        std::hint::black_box(self.has_stored(1));
    }

    /// Spins on the counter, and returns the last time at which the round's result was not there.
    ///
    /// This ties the device's clock to the host's even when no kernel starts promptly.
    pub fn watch_for(&self, round: u64) -> u64 {
        let (began_ns, mut unseen_ns) = (clock::now_ns(), 0);
        while let now_ns = clock::now_ns()
            && !self.has_stored(round)
            && clock::between(began_ns, now_ns) < LONGEST_WATCH
        {
            unseen_ns = now_ns;
        }
        unseen_ns
    }

    /// Waits for what a wait mode may leave running, and so for any error in it.
    pub fn drain(&self) -> cuda::Result {
        self.stream.synchronize()
    }
}

/// The thread to which `hybrid` hands its blocking waits.
struct Deputy {
    requests: Sender<Stream>,
    answers: Receiver<cuda::Result>,
    thread: Helper<()>,
}

pub struct Waiter {
    rig: &'static Rig,
    mode: WaitMode,
    deputy: Option<Deputy>,
    /// Keeps the alarm of `callback` going until it is dropped.
    _alarm: Option<Sender<()>>,
}

impl Waiter {
    pub fn new(rig: &'static Rig, mode: WaitMode) -> Result<Self, Failure> {
        let mut deputy = None;
        if mode == WaitMode::Hybrid {
            let ((requests, asked), (answer, answers)) =
                (mpsc::channel::<Stream>(), mpsc::channel());
            let thread = rig.spawn("deputy", move || {
                let _ = asked.iter().try_for_each(|stream| answer.send(stream.synchronize()));
                Ok(())
            })?;
            deputy = Some(Deputy { requests, answers, thread });
        }
        let _alarm = (mode == WaitMode::Callback).then(start_alarm).transpose()?;
        Ok(Self { rig, mode, deputy, _alarm })
    }

    /// Queues a round's kernel, and whatever the wait needs around it.
    #[inline]
    pub fn launch(&self, lane: &mut Lane, round: u64, work: Duration) -> cuda::Result {
        lane.launches += 1;
        if self.mode == WaitMode::Event {
            lane.start.record(lane.stream)?;
        }
        self.rig.kernels.stamp(lane.stream, lane.cell, round, work)?;
        match self.mode {
            WaitMode::Event => lane.end.record(lane.stream),
            WaitMode::Callback => lane.stream.launch_host_function(lane.wake_up),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn wait(&self, lane: &Lane, sample: &Sample) -> Result<(), Failure> {
        match self.mode {
            WaitMode::Poll => {
                while !lane.stream.is_idle()? {
                    lane.prefetch();
                }
            }
            WaitMode::Spin | WaitMode::Yield | WaitMode::Block => lane.stream.synchronize()?,
            WaitMode::Flag => wait_for_flag(lane, sample.round)?,
            WaitMode::Event => wait_for_event(lane, sample)?,
            WaitMode::Callback => wait_for_callback(lane)?,
            WaitMode::Hybrid => self.poll_then_delegate(lane)?,
        }
        Ok(())
    }

    fn poll_then_delegate(&self, lane: &Lane) -> Result<(), Failure> {
        let began_ns = clock::now_ns();
        while !lane.stream.is_idle()? {
            lane.prefetch();
            if let Some(deputy) = &self.deputy
                && clock::between(began_ns, clock::now_ns()) >= BRIEFLY
            {
                let answer = deputy
                    .requests
                    .send(lane.stream)
                    .ok()
                    .and_then(|()| deputy.answers.recv().ok());
                return Ok(
                    answer.ok_or(Failure::System { reason: "a helper thread ended".into() })??
                );
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), Failure> {
        let Some(Deputy { requests, thread, .. }) = self.deputy else { return Ok(()) };
        drop(requests);
        thread.join()
    }
}

#[inline]
fn wait_for_flag(lane: &Lane, round: u64) -> cuda::Result {
    loop {
        for _ in 0..LOOKS_BETWEEN_QUERIES {
            if lane.has_stored(round) {
                return Ok(());
            }
        }
        // The query finds a device error, or a kernel that ended without its result.
        if lane.stream.is_idle()? {
            return Ok(());
        }
    }
}

fn wait_for_event(lane: &Lane, &Sample { round, began_ns, .. }: &Sample) -> Result<(), Failure> {
    let broken = |expected: &str, observed| {
        Err(Failure::EventContract { round, expected: expected.into(), observed })
    };
    // If the event is incomplete after the elapsed query, it was so during it.
    if round % EARLY_QUERY_EVERY == 1
        && lane.start.elapsed_ms(lane.end).is_ok()
        && !lane.end.is_complete()?
    {
        return broken("NOT_READY (600) for an incomplete event", Code::SUCCESS.to_string());
    }
    while !lane.end.is_complete()? {
        lane.prefetch();
    }

    let device_ms = match lane.start.elapsed_ms(lane.end) {
        Err(error) if error.code == Code::NOT_READY => {
            return broken("SUCCESS for complete events", error.code.to_string());
        }
        other => other?,
    };
    let at_most = clock::between(began_ns, clock::now_ns());
    if round > 0 && !(Elapsed { device_ms, at_least: Duration::ZERO, at_most }).agrees() {
        return broken(
            &format!("at most {} by the host's clock", units::duration(at_most)),
            format!("{device_ms} ms"),
        );
    }
    Ok(())
}

/// Wakes the calling thread now and then. A timeout on each sleep would set a timer in every round.
fn start_alarm() -> std::io::Result<Sender<()>> {
    let (waiter, (keep_going, stopped)) = (thread::current(), mpsc::channel());
    thread::Builder::new().name("alarm".into()).spawn(move || {
        while stopped.recv_timeout(ERROR_CHECK) == Err(RecvTimeoutError::Timeout) {
            waiter.unpark();
        }
    })?;
    Ok(keep_going)
}

fn wait_for_callback(lane: &Lane) -> cuda::Result {
    let woken = || lane.wake_up.count.load(Acquire) >= lane.launches;
    while !woken() {
        thread::park();
        if !woken() {
            // An idle stream does not end the wait: that would hide a lost wake-up.
            lane.stream.is_idle()?;
        }
    }
    Ok(())
}
