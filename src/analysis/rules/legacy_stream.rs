//! Work on the legacy stream waits for all earlier work on blocking streams, and the other way round.

use crate::abi::{Call, Role};
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::{Node, ProcessView};
use crate::evidence::StreamKind;

pub fn draw(view: &ProcessView, graph: &mut Graph) {
    let mut wait =
        |waiter: Node, kind: StreamKind, contexts: (u64, u64), since_ns: u64, certainty| {
            let others = view.streams().filter(|other| {
                (other.context, other.green_context) == contexts && take_turns(kind, other.kind)
            });
            for (other, op) in others.filter_map(|other| Some((other, other.before(since_ns)?))) {
                graph.add(waiter, view.op_node(other, op), Rule::LegacyStream, certainty);
            }
        };
    for (stream, op) in view.ops().filter(|(stream, _)| stream.kind != StreamKind::NonBlocking) {
        // The driver queues nothing for an empty copy, or for a wait whose event has completed.
        let certainty = match op.call.role() {
            Role::Launch | Role::Callback => Certainty::Observed,
            _ if op.call == Call::StreamWaitEvent => Certainty::Possible,
            _ => Certainty::Inferred,
        };
        wait(
            view.op_node(stream, op),
            stream.kind,
            (stream.context, stream.green_context),
            op.queued_ns,
            certainty,
        );
    }
    for call in view.calls.iter().filter(|call| call.is_on_legacy_stream) {
        // A polling loop also waits for what is queued between its queries.
        let since_ns = match call.call {
            Call::StreamSynchronize => call.began_ns,
            Call::StreamQuery => u64::MAX,
            _ => continue,
        };
        wait(
            view.thread_node(call.tid),
            StreamKind::Legacy,
            (
                call.context,
                call.op
                    .and_then(|op| view.state.work.stream(op.stream))
                    .map_or(0, |own| own.green_context),
            ),
            since_ns,
            Certainty::Observed,
        );
    }
}

fn take_turns(one: StreamKind, other: StreamKind) -> bool {
    use StreamKind::*;
    matches!((one, other), (Legacy, Blocking | PerThread) | (Blocking | PerThread, Legacy))
}
