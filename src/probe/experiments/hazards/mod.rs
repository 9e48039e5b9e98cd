//! The known hazards. Each is one experiment, run once with its trigger and once with its cure.

mod callback_after_error;
mod callback_convoy;
mod callback_deadlock;
mod capture_conflict;
mod connection_limit;
mod context_churn;
mod finalizer_free;
pub mod fork_after_init;
mod gate;
mod late_free;
mod launch_blocking;
mod lazy_load;
mod legacy_stream;
mod lost_wakeup;
mod pageable_copy;
mod queue_full;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::decide::Decision;
use crate::abi::Code;
use crate::probe::environment;
use crate::probe::worker::Rig;
use crate::probe::worker::protocol::{Failure, Message};
use crate::report::model::{Behaviour, CallOutcome, Observation};
use crate::units;

pub static HAZARDS: &[Hazard] = &[
    finalizer_free::HAZARD,
    lost_wakeup::HAZARD,
    callback_after_error::HAZARD,
    callback_deadlock::HAZARD,
    callback_convoy::HAZARD,
    late_free::HAZARD,
    context_churn::HAZARD,
    capture_conflict::HAZARD,
    lazy_load::HAZARD,
    pageable_copy::HAZARD,
    queue_full::HAZARD,
    connection_limit::HAZARD,
    legacy_stream::HAZARD,
    launch_blocking::HAZARD,
    fork_after_init::HAZARD,
];

type Outcome = Result<Observation, Failure>;

#[derive(Debug, Serialize)]
pub struct Hazard {
    pub name: &'static str,
    /// The trigger, in a few words.
    pub trigger: &'static str,
    pub symptom: &'static str,
    pub mechanism: &'static str,
    pub cure: &'static str,
    #[serde(skip)]
    pub uses: &'static [Use],
    #[serde(skip)]
    run: fn(&'static Rig, Arm) -> Outcome,
}

/// What an experiment involves, where that matters outside it.
#[derive(Debug, PartialEq)]
pub enum Use {
    Latch,
    Free,
    FreeInStream,
    /// It makes a kernel fault.
    DeviceFault,
    /// One of its runs needs a variable set.
    Variable(Arm, &'static str, &'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arm {
    Trigger,
    Cure,
}

/// One run of one hazard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub arm: Arm,
}

impl Hazard {
    /// The driver's defaults, whatever was inherited, and then the hazard's own variables.
    pub fn environment(&self, arm: Arm) -> BTreeMap<String, Option<String>> {
        let mut variables = environment::defaults();
        for used in self.uses {
            if let Use::Variable(own_arm, name, value) = *used
                && own_arm == arm
            {
                variables.insert(name.into(), Some(value.into()));
            }
        }
        variables
    }
}

pub fn run(rig: &'static Rig, plan: &Plan) -> Result<(), Failure> {
    let hazard = HAZARDS
        .iter()
        .find(|hazard| hazard.name == plan.name)
        .expect("the supervisor has the same list");
    let outcome = match (hazard.run)(rig, plan.arm) {
        Err(Failure::Driver(error)) if is_lacking(error.code) => Err(format!("{error}")),
        other => Ok(other?),
    };
    rig.send(Message::Hazard(outcome));
    Ok(())
}

/// Whether a code says that the machine lacks what an experiment needs.
fn is_lacking(code: Code) -> bool {
    matches!(code, Code::NOT_SUPPORTED | Code::OUT_OF_MEMORY | Code::DEVICE_UNAVAILABLE)
}

/// The observation that `subject` did or did not wait until `event`.
fn waited<T>(decision: &Option<Decision<T>>, subject: &str, event: &str) -> Observation {
    let Some(Decision { waits, timing, .. }) = decision else { return Observation::unclear() };
    course(*waits, subject, event, units::to_millis(timing.duration))
}

/// The same for a call that was measured against the latch.
fn waited_for_latch(behaviour: &Behaviour, subject: &str) -> Observation {
    let Some(duration_us) = behaviour.duration_us else { return Observation::unclear() };
    let mut seen = course(
        behaviour.outcome == CallOutcome::Waits,
        subject,
        "the latch was released",
        duration_us / 1e3,
    );
    if behaviour.stalls_other_launches == Some(true) {
        seen.evidence += " Another thread's launch was stalled behind it.";
    }
    seen
}

fn course(waits: bool, subject: &str, event: &str, duration_ms: f64) -> Observation {
    let duration = units::millis(duration_ms);
    let evidence = if waits {
        format!("{subject} blocked for {duration}, until {event}.")
    } else {
        format!("{subject} returned in {duration}.")
    };
    Observation::new(waits, evidence).figure("blocked_ms", duration_ms)
}
