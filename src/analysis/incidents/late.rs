//! Calls that the program makes after the driver has shut down.

use crate::analysis::diagnosis::Diagnosis;
use crate::analysis::problem::Problem;
use crate::evidence::{CallSpan, Frame, Place, Process};
use crate::report::model::{Cause, Kind};

const EXITS: [&str; 3] = ["exit", "__run_exit_handlers", "__cxa_finalize"];

/// Libraries make such calls as a matter of course, so only the program's own are a finding.
pub fn diagnose(process: &Process, call: &CallSpan) -> Option<Diagnosis> {
    // The caller of `exit` is on the stack too, and is not to blame.
    let is_exit =
        |frame: &Frame| frame.function.as_deref().is_some_and(|name| EXITS.contains(&name));
    let frames = process.stacks.frames(call.stack).take_while(|frame| !is_exit(frame));
    let place = Place::of(&Vec::from_iter(frames));
    place.location.filter(|location| location.is_users())?;
    // The runtime may give up at a getter, before it makes the call that it was asked for.
    let name = place.through.filter(|name| name.starts_with("cuda"));
    let name = name.unwrap_or_else(|| call.call.to_string());
    Some(
        Diagnosis::warning(Kind::LateCall, Problem::LateCall { call: call.clone(), name })
            .cause(Cause::DriverShutDown),
    )
}
