//! Whatever waits for an event waits for the operation that had last recorded it by then.

use crate::abi::Call;
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::ProcessView;

pub fn draw(view: &ProcessView, graph: &mut Graph) {
    let streams = view.ops().map(|(stream, op)| (view.op_node(stream, op), op.awaits));
    let calls = view
        .calls
        .iter()
        .filter(|call| matches!(call.call, Call::EventSynchronize | Call::EventQuery));
    for (waiter, record) in streams.chain(calls.map(|call| (view.thread_node(call.tid), call.op))) {
        if let Some(record) = record.and_then(|record| view.unfinished(record)) {
            graph.add(waiter, record, Rule::Event, Certainty::Observed);
        }
    }
}
