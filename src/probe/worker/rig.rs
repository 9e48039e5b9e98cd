//! What every probe is given: a current context, loaded kernels, and a way to report.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::heartbeat::Heartbeat;
use super::neighbours::Neighbours;
use super::protocol::{Failure, Message};
use super::{Channel, startup};
use crate::cuda::Slot;
use crate::cuda::{self, Context, Kernels, Module};
use crate::probe::record::Record;
use crate::report::model::Device;

/// The longest kernel to run on a GPU whose display watchdog would kill a longer one.
pub const WATCHDOG_LIMIT: Duration = Duration::from_secs(1);

pub struct Rig {
    /// The name under which the driver was loaded.
    pub library: String,
    pub device: cuda::Device,
    pub context: Context,
    pub kernels: Kernels,
    /// How long a kernel may run on this device.
    pub kernel_limit: Duration,
    pub record: &'static Record,
    pub heartbeat: &'static Heartbeat,
    pub neighbours: &'static Neighbours,
    channel: &'static Channel,
}

impl Rig {
    pub(super) fn open(
        described: Device,
        library: &str,
        record: &'static Record,
        channel: &'static Channel,
        heartbeat: &'static Heartbeat,
    ) -> Result<Self, Failure> {
        let device = startup::supported(&described)?;
        let context = device.primary_context()?;
        context.make_current()?;
        let module = Module::embedded()?;
        let kernels = Kernels::find(|name| module.function(name))?;
        let kernel_limit = if described.watchdog { WATCHDOG_LIMIT } else { Duration::MAX };
        let library = library.to_owned();
        let neighbours = Neighbours::start(described.uuid, channel)?;
        Ok(Self {
            neighbours,
            library,
            device,
            context,
            kernels,
            kernel_limit,
            record,
            heartbeat,
            channel,
        })
    }

    pub fn send(&self, message: Message) {
        self.channel.send(&message);
    }

    /// Starts a thread that has the context current and a slot in the record.
    ///
    /// Its failure ends the job at once, since other threads may be waiting for it.
    pub fn spawn<T: Send + 'static>(
        &'static self,
        name: &str,
        body: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> io::Result<Helper<T>> {
        thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                let result = Slot::occupy(&self.record.header().slots, || {
                    self.context.make_current()?;
                    body()
                });
                result.inspect_err(|failure| self.send(Message::Ended(Err(failure.clone()))))
            })
            .map(Helper)
    }
}

/// A thread from [`Rig::spawn`].
pub struct Helper<T>(JoinHandle<Result<T, Failure>>);

impl<T> Helper<T> {
    pub fn join(self) -> Result<T, Failure> {
        self.0.join().expect("a panic ends the process")
    }
}
