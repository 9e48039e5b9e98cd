//! Following the notes that a process queues: what it has done, as opposed to what it is doing.

use std::collections::VecDeque;
use std::time::Duration;

use super::callbacks::Callbacks;
use super::captures::Captures;
use super::ledger::Ledger;
use super::observed::{Act, Doing, Incident, Log, Wait};
use crate::abi::Code;
use crate::abi::clock;
use crate::abi::record::What;
use crate::abi::record::wrapped::Role;
use crate::analysis::watch::blocking;

/// An incident is judged once the other threads have had this long to note their part in it.
const SETTLE: Duration = Duration::from_millis(300);
/// After this long, it is judged without its stack.
const STACK_PATIENCE: Duration = Duration::from_secs(30);
const MOST_UNSETTLED: usize = 512;
const MOST_SLOW_CALLS: usize = 1024;
const MOST_VICTIMS: usize = 16;

#[derive(Default)]
pub struct History {
    ledger: Ledger,
    pub captures: Captures,
    pub callbacks: Callbacks,
    /// The first call that returned a device error.
    pub fault: Option<Act>,
    unsettled: VecDeque<(Unsettled, Act)>,
}

enum Unsettled {
    Slow,
    CaptureError,
    Known(Incident),
}

impl History {
    pub fn hear(&mut self, act: Act, threshold: Duration, is_whole: bool, log: &mut Log) {
        let (role, succeeded) = (act.call.role(), act.code() == Code::SUCCESS);
        match act.note.what {
            // In a capture it becomes a node of a graph, which may never be launched.
            What::QUEUEING if self.captures.in_progress().next().is_some() => return,
            What::QUEUEING => return self.callbacks.queueing(&act.note),
            What::CALLBACK_BEGAN => return self.callbacks.began(&act.note),
            What::CALLBACK => {}
            _ => match role {
                Role::Callback if !succeeded => self.callbacks.retract(&act.note),
                Role::EndCapture => self.captures.ended(&act),
                _ if !succeeded => {}
                Role::Allocate => self.ledger.allocated(&act),
                Role::Free => self.ledger.freed(&act),
                Role::BeginCapture => self.captures.began(&act),
                Role::CreateContext | Role::RetainContext | Role::EndContext => {
                    self.ledger.context_call(&act, &mut log.contexts);
                }
                _ => {}
            },
        }
        if act.note.what == What::FAILURE {
            self.failed(&act, is_whole, log);
        }
        if act.time >= threshold {
            self.slow(act, log);
        }
    }

    fn failed(&mut self, act: &Act, is_whole: bool, log: &mut Log) {
        let unsettled = match act.code() {
            code if code.is_sticky() => {
                self.fault = Some(act.clone());
                Unsettled::Known(Incident::DeviceError)
            }
            Code::NOT_INITIALIZED => Unsettled::Known(Incident::ForkedChild),
            Code::STREAM_CAPTURE_INVALIDATED => Unsettled::CaptureError,
            Code(900..=908) => {
                self.captures.refused(act);
                Unsettled::CaptureError
            }
            // Freeing null frees nothing, and is the usual way to wake the runtime.
            _ if act.note.object == 0 => return,
            _ => Unsettled::Known(Incident::FailedFree(self.ledger.explain(act, is_whole))),
        };
        self.defer(unsettled, act.clone(), log);
    }

    pub fn slow(&mut self, act: Act, log: &mut Log) {
        if log.slow_calls.len() >= MOST_SLOW_CALLS {
            log.slow_calls.pop_front();
        }
        log.slow_calls.push_back(act.clone());
        if act.note.what != What::CALLBACK {
            self.defer(Unsettled::Slow, act, log);
        }
    }

    fn defer(&mut self, unsettled: Unsettled, act: Act, log: &mut Log) {
        self.unsettled.push_back((unsettled, act));
        if self.unsettled.len() > MOST_UNSETTLED {
            // Those that will have a stack are worth the wait.
            let index = self.unsettled.iter().position(|(_, act)| !act.awaits_stack());
            self.judge(index.unwrap_or(0), log);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty()
    }

    /// Judges the incidents about which all is known, given what is still in flight.
    pub fn settle(&mut self, now_ns: u64, waits: &[Wait], log: &mut Log) {
        while let Some((_, act)) = self.unsettled.front() {
            let age = clock::between(act.note.ended_ns.max(act.note.began_ns), now_ns);
            let overlaps = |wait: &Wait| {
                wait.doing == Doing::Call && wait.act.note.began_ns < act.note.ended_ns
            };
            let patience = match () {
                () if act.awaits_stack() => STACK_PATIENCE,
                () if waits.iter().any(overlaps) => 4 * SETTLE,
                () => SETTLE,
            };
            if age < patience {
                return;
            }
            self.judge(0, log);
        }
    }

    fn judge(&mut self, index: usize, log: &mut Log) {
        let Some((unsettled, act)) = self.unsettled.remove(index) else { return };
        let incident = match unsettled {
            Unsettled::Known(incident) => Some(incident),
            Unsettled::CaptureError => self.captures.explain(&act),
            Unsettled::Slow => {
                let calls =
                    || log.slow_calls.iter().filter(|other| other.note.what != What::CALLBACK);
                let victims = calls().filter(|other| blocking::holds_up(&act, other));
                Some(match calls().any(|other| blocking::holds_up(other, &act)) {
                    true => Incident::HeldUp,
                    false => {
                        Incident::Slow { victims: victims.take(MOST_VICTIMS).cloned().collect() }
                    }
                })
            }
        };
        if let Some(incident) = incident {
            log.tally(incident, act);
        }
    }
}
