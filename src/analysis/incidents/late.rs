//! Calls that the program makes after the driver has shut down.

use crate::analysis::threads;
use crate::evidence::{CallSpan, Frame, Place, Process};
use crate::report::model::{Cause, Finding, Kind, ThreadRole};

const EXITS: [&str; 3] = ["exit", "__run_exit_handlers", "__cxa_finalize"];

/// Libraries make such calls as a matter of course, so only the program's own are a finding.
pub fn finding(process: &Process, call: &CallSpan) -> Option<Finding> {
    // The caller of `exit` is on the stack too, and is not to blame.
    let is_exit = |frame: &Frame| frame.function.as_deref().is_some_and(|it| EXITS.contains(&it));
    let frames = process.stacks.frames(call.stack).take_while(|frame| !is_exit(frame));
    let place = Place::of(&Vec::from_iter(frames));
    place.location.filter(|location| location.is_users())?;
    // The runtime may give up at a getter, before it makes the call that it was asked for.
    let name = place.through.filter(|name| name.starts_with("cuda"));
    let name = name.unwrap_or_else(|| call.call.to_string());
    let finding =
        Finding::warning(Kind::LateCall, format!("{name} was called after the driver had shut down"))
            .detail(format!("It returned {}, and did nothing. The process was exiting: an object that is made before CUDA starts is destroyed after CUDA ends.", call.code))
            .remedy("Release CUDA's resources before main returns, or never destroy the static object that holds them.")
            .cause(Cause::DriverShutDown);
    Some(finding.thread(threads::caller(process, call, ThreadRole::Caller)))
}
