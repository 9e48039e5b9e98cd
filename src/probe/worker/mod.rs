//! The process that calls the driver. It runs one job and reports what it sees.

mod health;
mod heartbeat;
mod neighbours;
mod nvml;
pub mod protocol;
mod rig;
mod startup;

use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::{AsFd, FromRawFd};
use std::sync::Mutex;

use anyhow::Context;

use crate::cuda::{DeviceMemory, Slot};
use crate::probe::experiments;
use crate::probe::record::Record;
use crate::report::model::GpuMemory;
use heartbeat::Heartbeat;
use protocol::{Assignment, Failure, Message, Step};
pub use rig::{Helper, Rig, WATCHDOG_LIMIT};

/// The first argument that makes the binary a worker.
pub const ARGUMENT: &str = "--internal-worker";

/// The way to the supervisor.
struct Channel(Mutex<File>);

impl Channel {
    fn send(&self, message: &Message) {
        let mut line = serde_json::to_vec(message).expect("a message is plain data");
        line.push(b'\n');
        // If the supervisor is gone, this process is being killed already.
        let _ = self.0.lock().expect("no sender panics").write_all(&line);
    }
}

/// Takes a job from standard input, which is a socket, and answers on the same socket.
pub fn main() -> anyhow::Result<()> {
    // A panic on any thread must end the process, or the others would seem to hang.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        signal_hook::low_level::exit(101);
    }));

    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let assignment: Assignment =
        serde_json::from_str(&line).context("a worker needs a supervisor")?;
    // SAFETY: the supervisor left this descriptor open for the worker alone.
    let record = Record::open(&unsafe { File::from_raw_fd(assignment.record_fd) })?;
    let record: &Record = Box::leak(Box::new(record));
    let socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let channel: &Channel = Box::leak(Box::new(Channel(Mutex::new(socket))));
    let heartbeat = Heartbeat::start(record.header())?;

    let result =
        Slot::occupy(&record.header().slots, || run(&assignment, record, channel, heartbeat));
    channel.send(&Message::Ended(result));
    // The driver's exit handlers could wait for ever. The kernel frees everything anyway.
    signal_hook::low_level::exit(0)
}

fn run(
    assignment: &Assignment,
    record: &'static Record,
    channel: &'static Channel,
    heartbeat: &'static Heartbeat,
) -> Result<(), Failure> {
    let job = &assignment.job;
    let wants_health = job.steps.iter().flatten().any(|step| matches!(step, Step::Health));
    let reader = wants_health.then(health::Reader::start).transpose()?;
    let devices = startup::survey(&assignment.library, &job.devices, channel)?;
    let (Some(steps), Some(device)) = (&job.steps, devices.into_iter().next()) else {
        return Ok(());
    };
    let health = reader.map(|reader| reader.read(&device.uuid));
    let knows_memory = health.as_ref().is_some_and(|health| health.memory.is_some());
    health.into_iter().for_each(|health| channel.send(&Message::Health(health)));
    let rig: &Rig =
        Box::leak(Box::new(Rig::open(device, &assignment.library, record, channel, heartbeat)?));
    rig.send(Message::Ready);
    for (position, step) in (0..).zip(steps) {
        match step {
            Step::Health if knows_memory => {}
            Step::Health => {
                let [free, total] = DeviceMemory::available()?.map(|bytes| bytes as u64);
                rig.send(Message::Memory(GpuMemory::new(free, total.saturating_sub(free))));
            }
            Step::Latch(plan) => experiments::latch::run(rig, plan)?,
            Step::Soak(plan) => {
                if !experiments::soak::run(rig, plan, position)? {
                    break;
                }
            }
            Step::Calls(cases) => experiments::calls::run(rig, cases)?,
            Step::Hazard(plan) => experiments::hazards::run(rig, plan)?,
        }
    }
    Ok(())
}
