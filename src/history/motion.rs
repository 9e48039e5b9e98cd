//! What each thread has done between two samples of a job.

use std::collections::HashMap;
use std::time::Duration;

use crate::abi::clock;
use crate::evidence::{Blocker, Frame, Motion, ProcessState, Snapshot, Thread};

/// Gives a motion to each thread of `next` that `last` has too.
pub fn follow(last: &Snapshot, next: &mut Snapshot) {
    let threads =
        last.processes.iter().flat_map(|state| state.threads.iter().map(move |own| (state, own)));
    let earlier: HashMap<_, _> = threads.map(|pair| ((pair.0.pid, pair.1.tid), pair)).collect();
    for state in &mut next.processes {
        let motion = |new: &Thread| between(*earlier.get(&(state.pid, new.tid))?, (state, new));
        let motions: Vec<_> = state.threads.iter().map(motion).collect();
        state.threads.iter_mut().zip(motions).for_each(|(thread, motion)| thread.motion = motion);
    }
}

fn between(old: (&ProcessState, &Thread), new: (&ProcessState, &Thread)) -> Option<Motion> {
    let (before, after) = (old.1.usage?, new.1.usage?);
    let interval = clock::between(before.read_ns, after.read_ns);
    // A thread that was stopped for its stack may not have been asleep again when it was counted.
    let wakeups = after.sleeps[0].saturating_sub(before.sleeps[1] + 1);
    let has_left_wait = wakeups > 0 && !matches!(new.1.blocker, None | Some(Blocker::Gil));
    let doing = |thread: &Thread| {
        let calls = [&thread.call, &thread.callback]
            .map(|thread| thread.as_ref().map(|span| (span.call, span.id())));
        // A thread that waits for the GIL, or wakes on a timer, is not always caught asleep.
        (calls, thread.blocker.filter(|&blocker| blocker != Blocker::Futex))
    };
    let is_still = doing(old.1) == doing(new.1) && place(old).eq(place(new)) && !has_left_wait;
    let still_before = old.1.motion.map_or(Duration::ZERO, |motion| motion.still);
    Some(Motion {
        interval,
        cpu: after.cpu.saturating_sub(before.cpu),
        wakeups,
        was_runnable: before.is_runnable && after.is_runnable,
        still: if is_still { still_before + interval } else { Duration::ZERO },
    })
}

/// A library's frames are left out, since they change while it spins.
fn place<'a>(
    (state, thread): (&'a ProcessState, &Thread),
) -> impl Iterator<Item = Frame> + use<'a> {
    state.stacks.frames(thread.stack).filter(|frame| frame.is_telling()).map(Frame::key)
}
