//! The native stacks of a process's threads, each by the gentlest way that gives all of it.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::KnownThread;
use super::registers::{self, Observation, Readiness};
use super::space::Space;
use super::unwind::{Stack, StackCopy, Top, Unwinder};
use crate::abi::record::Registers;

const MOST_STACK_BYTES: u64 = 1 << 19;
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);
/// How long to try to catch a thread asleep that keeps waking.
const PATIENCE_WITH_RESTLESS: Duration = Duration::from_millis(100);
/// On a crowded host, a thread needs this long to show that it only spins.
const PATIENCE: Duration = Duration::from_secs(1);

/// By thread id.
pub fn read(
    space: &Space,
    unwinder: &mut Unwinder,
    tids: &[u32],
    known: &[KnownThread],
) -> HashMap<u32, io::Result<Stack>> {
    let copy = |top: Top| {
        let sp = top.registers.sp;
        let length = space.mapping(sp).map_or(0, |(_, range)| range.end - sp).min(MOST_STACK_BYTES);
        Ok(StackCopy { top, bytes: space.read(sp, length as usize)? })
    };
    let calls: HashMap<_, _> =
        known.iter().filter_map(|thread| Some((thread.tid, thread.call?))).collect();
    let (mut stacks, mut unfinished) = (HashMap::new(), Vec::new());
    for &tid in tids {
        let copied = match calls.get(&tid) {
            // All that lies above a call stands still until it returns.
            Some(&[pc, sp, fp]) => {
                copy(Top { registers: Registers { pc, sp, fp }, is_call: true, link: 0 })
            }
            None => registers::while_asleep(space.pid, tid, copy),
        };
        let stack = copied.map(|copy| unwinder.unwind(&copy));
        if !calls.contains_key(&tid) && !stack.as_ref().is_ok_and(|stack| stack.is_whole) {
            unfinished.extend(
                Observation::begin(space.pid, tid).ok().map(|observation| (tid, observation)),
            );
        }
        stacks.insert(tid, stack);
    }

    // The rest are observed side by side, so that a thousand take no longer than one.
    let began = Instant::now();
    while !unfinished.is_empty() && began.elapsed() < PATIENCE {
        thread::sleep(BETWEEN_LOOKS);
        unfinished.retain_mut(|(tid, observation)| {
            let Ok(readiness) = observation.update() else { return false };
            let copied = match readiness {
                Readiness::Unstoppable if stacks[tid].is_ok() => return false,
                Readiness::NotYet => return true,
                Readiness::Stoppable => observation.while_stopped(copy),
                Readiness::Restless | Readiness::Unstoppable => {
                    registers::while_asleep(space.pid, *tid, copy)
                }
            };
            let stack = copied.map(|copy| unwinder.unwind(&copy));
            let is_done = stack
                .as_ref()
                .is_ok_and(|stack| stack.is_whole || readiness == Readiness::Stoppable);
            if stack.is_ok() || stacks[tid].is_err() {
                stacks.insert(*tid, stack);
            }
            !is_done && began.elapsed() < PATIENCE_WITH_RESTLESS
        });
    }
    stacks
}
