//! Whatever waits for an event waits for the operation that had last recorded it by then.

use crate::abi::Call;
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::Subject;

pub fn draw(subject: &Subject, graph: &mut Graph) {
    let streams = subject.ops().map(|(stream, op)| (subject.op_node(stream, op), op.awaits));
    let calls = subject
        .calls
        .iter()
        .filter(|it| matches!(it.call, Call::EventSynchronize | Call::EventQuery));
    for (waiter, record) in
        streams.chain(calls.map(|call| (subject.thread_node(call.tid), call.op)))
    {
        if let Some(record) = record.and_then(|record| subject.unfinished(record)) {
            graph.add(waiter, record, Rule::Event, Certainty::Observed);
        }
    }
}
