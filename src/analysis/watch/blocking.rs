//! Why a call blocks, what cures that, and whom it holds up.

use std::time::Duration;

use super::threads;
use crate::abi::record::wrapped::Role;
use crate::abi::{Call, clock};
use crate::report::model::{Finding, Kind, ThreadRole};
use crate::units;
use crate::watch::Limits;
use crate::watch::observed::{Act, Log};

/// A victim returns within this long of the call that held it up.
const RELEASE: Duration = Duration::from_millis(100);
/// Ending a context takes up to this long with an idle GPU.
const TEARDOWN: Duration = Duration::from_secs(1);

pub struct Reason {
    pub cause: &'static str,
    pub why: &'static str,
    pub cure: &'static str,
}

pub fn reason(call: Call, launches_block: bool) -> Reason {
    let (cause, why, cure) = match call.role() {
        Role::Free if call != Call::MemFreeAsync => (
            "free",
            "A free waits for all work in the context, and stalls other threads' launches meanwhile.",
            "Defer the free, reuse the memory, or use cuMemFreeAsync. If a finalizer made the call, keep the garbage collector off while the kernel runs.",
        ),
        Role::Unmap => (
            "unmap",
            "Giving memory back can wait for work that is queued.",
            "Keep the memory until the streams are idle.",
        ),
        Role::Allocate | Role::Map => (
            "allocation",
            "It was probably slow by itself: mapping or pinning much memory takes time.",
            "Allocate once, ahead of time, and reuse the memory.",
        ),
        Role::Load | Role::Resolve | Role::Unload => (
            "module",
            "Loading or unloading code can wait for all work in the context, and PTX must be compiled first.",
            "Load every module during start-up, and ship code that is compiled for this GPU.",
        ),
        Role::Launch if launches_block => (
            "launch-blocking",
            "With CUDA_LAUNCH_BLOCKING set, every launch waits for its kernel.",
            "Unset CUDA_LAUNCH_BLOCKING.",
        ),
        Role::Launch => (
            "launch",
            "A kernel's first launch loads it, which waits for all work in the context. A launch also waits once about a thousand are queued on its stream.",
            "Launch each kernel once during start-up, or set CUDA_MODULE_LOADING=EAGER. If the queue is full, the host is only far ahead of the GPU.",
        ),
        Role::Enqueue | Role::Callback => (
            "queue-full",
            "A stream takes about a thousand operations, and the next one waits for room.",
            "Synchronize now and then, so that the host does not run so far ahead.",
        ),
        Role::Copy => (
            "synchronous-copy",
            "A synchronous copy waits for the default stream, and so for every blocking stream.",
            "Use the asynchronous call, with pinned memory, on a non-blocking stream.",
        ),
        Role::CopyAsync => (
            "pageable-copy",
            "An asynchronous copy to or from pageable host memory waits for its stream.",
            "Pin the host memory, or read the result later. In PyTorch, .item() and .cpu() make this call.",
        ),
        Role::CreateStream => (
            "stream-creation",
            "Now and then the driver makes room for more streams, which waits for all work in the context.",
            "Create the streams during start-up, and reuse them.",
        ),
        Role::Configure => (
            "context-setting",
            "Changing a context's settings can wait for all work in it.",
            "Make the change during start-up.",
        ),
        Role::EndContext => (
            "teardown",
            "Ending a context waits for all work in it.",
            "Keep one context for the life of the process.",
        ),
        _ => (
            "unknown",
            "This call is not known to wait, and no other thread's call accounts for it.",
            "Look for a process that is short of processor time or memory, and run `gpu-streamdiag check` on this GPU.",
        ),
    };
    Reason { cause, why, cure }
}

/// Whether a call waits for all work in its context, callbacks included.
pub fn waits_for_context(call: Call) -> bool {
    use Call::*;
    matches!(
        call,
        CtxSynchronize
            | MemFree
            | MemFreeHost
            | MemHostUnregister
            | CtxSetLimit
            | CtxDestroy
            | DevicePrimaryCtxReset
            | ModuleUnload
    ) || matches!(call, ModuleLoad | ModuleLoadData | ModuleLoadDataEx | ModuleLoadFatBinary)
}

pub fn share_context(one: &Act, other: &Act) -> bool {
    let (one, other) = (one.note.context, other.note.context);
    one == other || one == 0 || other == 0
}

/// Whether `victim` was stuck behind `culprit`: it came second, and was let go when that returned.
pub fn holds_up(culprit: &Act, victim: &Act) -> bool {
    use Role::*;
    let (first, second) = (&culprit.note, &victim.note);
    // A call that would have waited anyway has its own finding.
    let is_prompt = matches!(
        victim.call.role(),
        Launch | Enqueue | Callback | Query | Allocate | Map | CreateStream | Other | SwitchContext
    );
    let holds_lock = match culprit.call.role() {
        Init | CreateContext | RetainContext | EndContext => true,
        Free | Load | Resolve | Configure | Copy | CreateStream | Launch => {
            share_context(culprit, victim)
        }
        CopyAsync => {
            share_context(culprit, victim) && matches!(victim.call.role(), CreateStream | Other)
        }
        _ => false,
    };
    let end_together = match (culprit.has_returned(), victim.has_returned()) {
        (true, true) => {
            first.ended_ns.abs_diff(second.ended_ns) <= clock::nanos(RELEASE.min(victim.time / 2))
        }
        (returned, also_returned) => returned == also_returned,
    };
    first.tid != second.tid
        && first.began_ns < second.began_ns
        && is_prompt
        && holds_lock
        && end_together
}

pub fn hidden_sync(
    log: &Log,
    act: &Act,
    victims: &[Act],
    limits: Limits,
    launches_block: bool,
) -> Option<Finding> {
    let role = act.call.role();
    // Until the GPU has been given work, there is nothing to wait for.
    let is_startup = role.is_startup()
        || (act.has_returned() && log.first_work_ns.is_none_or(|first| act.note.ended_ns < first));
    if role == Role::Wait
        || is_startup
        || (role == Role::EndContext && act.time < limits.threshold + TEARDOWN)
    {
        return None;
    }
    let Reason { cause, why, cure } = reason(act.call, launches_block);
    let mut finding = Finding::warning(
        Kind::HiddenSync,
        format!("{} blocked for {}", act.call, units::duration(act.time)),
    )
    .detail(why)
    .remedy(cure)
    .evidence("cause", cause)
    .evidence("blocked_ms", units::to_millis(act.time))
    .thread(threads::blocked(log, act, ThreadRole::Caller));
    if !act.has_returned() {
        finding = finding.detail("It had not returned when the program ended.");
    }
    if !victims.is_empty() {
        finding = finding.detail(format!(
            "It held up {} of other threads.",
            units::counted(victims.len() as u64, "call")
        ));
    }
    finding
        .threads
        .extend(victims.iter().map(|victim| threads::blocked(log, victim, ThreadRole::Victim)));
    Some(finding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::record::Note;

    fn act(call: Call, tid: u32, began_ms: u64, ended_ms: u64) -> Act {
        let note = Note {
            tid,
            began_ns: began_ms * 1_000_000,
            ended_ns: ended_ms * 1_000_000,
            context: 1,
            ..Note::default()
        };
        Act {
            call,
            note,
            time: Duration::from_millis(ended_ms - began_ms),
            thread_name: None,
            stack: None,
        }
    }

    #[test]
    fn a_victim_came_second_and_left_with_its_culprit() {
        let free = act(Call::MemFree, 1, 100, 2000);
        let launch = act(Call::LaunchKernel, 2, 500, 2001);
        assert!(holds_up(&free, &launch));

        assert!(!holds_up(&launch, &free));
        assert!(!holds_up(&free, &act(Call::LaunchKernel, 2, 50, 2001)));
        assert!(!holds_up(&free, &act(Call::LaunchKernel, 2, 500, 900)));
        assert!(!holds_up(&free, &act(Call::LaunchKernel, 2, 500, 9000)));
        assert!(!holds_up(&free, &act(Call::MemFree, 2, 500, 2001)));
        assert!(!holds_up(&act(Call::CtxSynchronize, 1, 100, 2000), &launch));
        assert!(!holds_up(&free, &Act { note: Note { context: 2, ..launch.note }, ..launch }));
    }
}
