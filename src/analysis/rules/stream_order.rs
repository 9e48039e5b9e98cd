//! An operation waits for the one before it, and a wait for a stream for the stream's last one.

use crate::abi::Call;
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::ProcessView;

pub fn draw(view: &ProcessView, graph: &mut Graph) {
    for stream in view.streams() {
        for pair in stream.ops.windows(2) {
            let [earlier, later] = [0, 1].map(|index| view.op_node(stream, &pair[index]));
            graph.add(later, earlier, Rule::StreamOrder, Certainty::Observed);
        }
    }
    for call in &view.calls {
        let waits = matches!(call.call, Call::StreamSynchronize | Call::StreamQuery)
            || view.awaits_own_work(call);
        if let Some(last) = call.op.filter(|_| waits).and_then(|op| view.unfinished(op)) {
            graph.add(view.thread_node(call.tid), last, Rule::Stream, Certainty::Observed);
        }
    }
}
