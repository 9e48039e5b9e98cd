//! What the supervisor has learned from one worker, kept in constant memory.

mod alignment;
mod delays;
mod latch;
mod soak;
mod timings;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::probe::record::Record;
use crate::probe::worker::protocol::{Failure, Job, Message};
use crate::report::model::{CallResult, Device, Driver, Health, LatchRun, Observation, SoakRun};
use latch::LatchTally;
pub use soak::SoakTally;

pub struct Log {
    opened: Instant,
    pub driver: Option<Driver>,
    pub devices: Vec<Device>,
    pub health: Option<Health>,
    /// How long start-up took, once it is over.
    pub startup: Option<Duration>,
    pub latch: LatchTally,
    /// By their positions in the job.
    pub soaks: BTreeMap<u32, SoakTally>,
    pub calls: Vec<CallResult>,
    pub hazard: Option<Result<Observation, String>>,
    /// The worker's own word on how its job ended.
    pub result: Option<Result<(), Failure>>,
}

impl Log {
    pub fn new(job: &Job) -> Self {
        Self {
            opened: Instant::now(),
            driver: None,
            devices: Vec::new(),
            health: None,
            startup: None,
            latch: LatchTally::default(),
            soaks: job.soaks().map(|(step, plan)| (step, SoakTally::new(plan.clone()))).collect(),
            calls: Vec::new(),
            hazard: None,
            result: None,
        }
    }

    /// Notes that the worker has just been started.
    pub fn open(&mut self) {
        self.opened = Instant::now();
    }

    pub fn on_message(&mut self, message: Message) {
        match message {
            Message::Driver(driver) => self.driver = Some(driver),
            Message::Devices(devices) => self.devices = devices,
            Message::Health(health) => self.health = Some(health),
            Message::Memory(memory) => self.health.get_or_insert_default().memory = memory,
            Message::Ready => self.startup = Some(self.opened.elapsed()),
            Message::Window(seen) => self.latch.add(seen),
            Message::SoakBegan { step, clocks } => self.soak(step, |soak| soak.begin(clocks)),
            Message::SoakEnded { step, clocks } => self.soak(step, |soak| soak.end(clocks)),
            Message::Neighbours(seen) => self.soaks.values_mut().for_each(|soak| soak.meet(&seen)),
            Message::Call(result) => self.calls.push(result),
            Message::Hazard(outcome) => self.hazard = Some(outcome),
            Message::Ended(result) => _ = self.result.get_or_insert(result),
        }
    }

    pub fn read(&mut self, record: &Record) {
        for ring in record.rings() {
            ring.drain(|sample| self.soak(sample.step, |soak| soak.add(sample)));
        }
        let clocks = record.header().clocks();
        self.soaks.values_mut().for_each(|soak| soak.tick(clocks));
    }

    fn soak(&mut self, step: u32, update: impl FnOnce(&mut SoakTally)) {
        self.soaks.get_mut(&step).map(update);
    }

    /// The device that the worker runs on, once that is known.
    pub fn device(&self) -> Option<&Device> {
        self.devices.first()
    }

    pub fn latch_run(&self) -> Option<LatchRun> {
        self.latch.summary(&self.device()?.uuid)
    }

    pub fn soak_runs(&self) -> Vec<SoakRun> {
        self.soaks.values().filter_map(|soak| soak.summary(&self.device()?.uuid)).collect()
    }
}
