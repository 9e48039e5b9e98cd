//! A stream takes about a thousand operations. The call that brings the next waits for room.

use crate::abi::Role;
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::ProcessView;
use crate::evidence::{CallSpan, OpId};

/// A queue has 1,021 places, and some operations take more than one.
const FULL: u64 = 250;

/// Host functions are queued elsewhere, with no limit.
pub fn may_be_full(call: &CallSpan) -> bool {
    call.call.role().queues_work() && call.call.role() != Role::Callback && call.backlog >= FULL
}

pub fn draw(view: &ProcessView, graph: &mut Graph) {
    for call in view.calls.iter().filter(|call| may_be_full(call) && !view.awaits_own_work(call)) {
        let before = call.op.map(|own| OpId { position: own.position.saturating_sub(1), ..own });
        if let Some(before) = before.and_then(|before| view.unfinished(before)) {
            graph.add(view.thread_node(call.tid), before, Rule::FullQueue, Certainty::Inferred);
        }
    }
}
