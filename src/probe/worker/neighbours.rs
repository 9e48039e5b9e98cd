//! Asking NVML who else uses the GPU, and whether its clocks are held down.
//!
//! NVML is asked nothing until a round has been slow, so it cannot disturb a healthy run. It has
//! a thread of its own, which nothing waits for without a limit.

use std::io;
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::protocol::Message;
use super::{Channel, nvml};
use crate::probe::record::Header;
use crate::report::model;

/// The least time between two questions.
const REST: Duration = Duration::from_secs(1);
/// How long the end of a soak waits for its first answer.
const LONGEST_WAIT: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Neighbours {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    asked: bool,
    answered_once: bool,
}

impl Neighbours {
    pub(super) fn start(uuid: String, channel: &'static Channel) -> io::Result<&'static Self> {
        let neighbours: &Self = Box::leak(Box::default());
        thread::Builder::new().name("nvml".into()).spawn(move || {
            let mut nvml = None;
            loop {
                drop(neighbours.changed.wait_while(neighbours.state(), |state| !state.asked));
                let nvml = nvml.get_or_insert_with(nvml::load);
                match nvml.as_ref().map(|nvml| look(nvml, &uuid)) {
                    Ok(Ok(seen)) => channel.send(&Message::Neighbours(seen)),
                    // The supervisor shows this with -v.
                    Ok(Err(error)) => eprintln!("NVML gave no answer: {error}"),
                    Err(error) => eprintln!("NVML did not load: {error}"),
                }
                *neighbours.state() = State { asked: false, answered_once: true };
                neighbours.changed.notify_all();
                thread::sleep(REST);
            }
        })?;
        Ok(neighbours)
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    /// Returns at once. The answer goes to the supervisor.
    pub fn ask(&self) {
        if !std::mem::replace(&mut self.state().asked, true) {
            self.changed.notify_all();
        }
    }

    /// Gives the first answer a moment to arrive, if it has been asked for.
    pub fn settle(&self, header: &Header) {
        header.allow(LONGEST_WAIT);
        let waited = self.changed.wait_timeout_while(self.state(), LONGEST_WAIT, |state| {
            state.asked && !state.answered_once
        });
        let (mut state, _) = waited.expect("a panic ends the process");
        // An NVML that has hung is waited for only once.
        state.answered_once |= state.asked;
    }
}

fn look(nvml: &Nvml, uuid: &str) -> Result<model::Neighbours, NvmlError> {
    let device = nvml.device_by_uuid(uuid)?;
    let nvml::Processes { all, has_mps_server } = nvml::processes(&device)?;
    Ok(model::Neighbours {
        // In a container our own id may not be the one that NVML knows, so ours is counted out.
        other_processes: all.len().saturating_sub(1 + usize::from(has_mps_server)) as u32,
        throttle_reasons: nvml::throttle_reasons(&device).unwrap_or_default(),
    })
}
