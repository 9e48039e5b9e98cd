//! Some calls keep a lock of the driver while they wait, and calls that are usually prompt then wait too.

use crate::abi::{Call, Role};
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::{Part, ProcessView};
use crate::evidence::{Blocker, CallSpan, HostMemory, Lock, Owner};

pub fn draw(view: &ProcessView, graph: &mut Graph) {
    let owner = |tid| match view.thread(tid)?.blocker? {
        Blocker::Lock(Lock { owner: Owner::Thread { tid, .. }, .. }) => Some(tid),
        _ => None,
    };
    // Where a lock's owner has been read, there is nothing to infer.
    for (index, call) in
        view.calls.iter().enumerate().filter(|numbered| owner(numbered.1.tid).is_none())
    {
        if let Some(holder) = view.calls[..index]
            .iter()
            .find(|earlier| holds_up(earlier, call) && owner(earlier.tid) != Some(call.tid))
        {
            let lock = view.node(Part::DriverLock(holder.tid));
            graph.add(view.thread_node(call.tid), lock, Rule::DriverLock, Certainty::Inferred);
            graph.add(lock, view.thread_node(holder.tid), Rule::Holder, Certainty::Inferred);
        }
    }
}

/// Whether a call that began earlier, and has not returned before `victim`, keeps that waiting.
pub fn holds_up(holder: &CallSpan, victim: &CallSpan) -> bool {
    use Role::*;
    // A call that would have waited anyway is no victim.
    let is_prompt = matches!(
        victim.call.role(),
        Launch
            | Enqueue
            | Callback
            | Query
            | Allocate
            | Map
            | CreateStream
            | Other
            | SwitchContext
            | Resolve
    ) || (victim.call.role() == CopyAsync
        && victim.host_memory != Some(HostMemory::Pageable));
    let holds_lock = match holder.call.role() {
        Init | CreateContext | RetainContext | EndContext => true,
        _ if !victim.may_be_in(holder.context) => false,
        Free => holder.call != Call::MemFreeAsync,
        Load | Resolve | Configure | Copy | CreateStream => true,
        Launch => holder.is_first_launch,
        CopyAsync => matches!(victim.call.role(), CreateStream | Other),
        _ => false,
    };
    // Queries were measured to pass a free. A polling loop has returned many times in any case.
    let is_answered = victim.call.role() == Query && holder.call.role() == Free;
    holder.tid != victim.tid
        && holder.began_ns < victim.began_ns
        && is_prompt
        && holds_lock
        && !is_answered
}
