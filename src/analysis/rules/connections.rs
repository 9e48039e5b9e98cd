//! Streams share `CUDA_DEVICE_MAX_CONNECTIONS` connections to the device, and each connection is
//! served in order. So a launch that must wait holds up later work of other streams.
//!
//! Which streams share one is known only if there is just one.

use super::full_queue;
use crate::abi::Role;
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::ProcessView;
use crate::evidence::{Op, Stream};

pub fn draw(view: &ProcessView, graph: &mut Graph) {
    let work = &view.state.work;
    if work.connections == 0 || work.stream_count <= work.connections {
        return;
    }
    for (stream, op) in view.ops().filter(|(stream, op)| has_not_passed(stream, op)) {
        for other in
            view.streams().filter(|other| other.id != stream.id && other.context == stream.context)
        {
            let earlier =
                &other.ops[..other.ops.partition_point(|earlier| earlier.queued_ns < op.queued_ns)];
            let Some(index) = earlier.iter().rposition(uses_connection) else { continue };
            let (waiter, blocker) = (view.op_node(stream, op), &earlier[index]);
            if work.connections == 1
                && other.is_behind_mark(blocker)
                && op.call.role() == Role::Launch
            {
                graph.add(
                    waiter,
                    view.op_node(other, blocker),
                    Rule::Connection,
                    Certainty::Inferred,
                );
            } else if index > 0 {
                graph.add(
                    waiter,
                    view.op_node(other, &earlier[index - 1]),
                    Rule::Connection,
                    Certainty::Possible,
                );
            }
        }
    }
    // A call that waits for room keeps other threads from the connection.
    for (index, call) in view.calls.iter().enumerate() {
        let is_prompt = call.call.role().queues_work() || call.call.role() == Role::Query;
        let holder = view.calls[..index]
            .iter()
            .find(|earlier| full_queue::may_be_full(earlier) && call.may_be_in(earlier.context));
        if let Some(holder) = holder.filter(|_| is_prompt && !full_queue::may_be_full(call)) {
            let (waiter, holder) = (view.thread_node(call.tid), view.thread_node(holder.tid));
            graph.add(waiter, holder, Rule::Connection, Certainty::Inferred);
        }
    }
}

fn uses_connection(op: &Op) -> bool {
    op.call.role() == Role::Launch || op.call.records_event()
}

/// A reached mark shows that its launch has passed through the connection.
fn has_not_passed(stream: &Stream, op: &Op) -> bool {
    uses_connection(op) && stream.reached_mark.is_none_or(|mark| op.position > mark)
}
