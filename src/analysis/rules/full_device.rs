//! A large kernel that does not end can leave no room on the device for a later one to start.

use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::ProcessView;
use crate::evidence::{Op, Stream};

/// A grid of fewer blocks cannot take up every multiprocessor of a data-centre GPU.
const MANY_BLOCKS: u64 = 40;

pub fn draw(view: &ProcessView, graph: &mut Graph) {
    let may_have_started =
        |(stream, op): &(&Stream, &Op)| op.kernel.is_some() && !stream.is_behind_mark(op);
    let is_large = |op: &Op| {
        op.kernel.as_ref().is_some_and(|kernel| {
            kernel.grid.iter().map(|&size| u64::from(size)).product::<u64>() >= MANY_BLOCKS
        })
    };
    let large: Vec<_> = view
        .ops()
        .filter(may_have_started)
        .filter(|launch| is_large(launch.1) && launch.0.is_known_busy())
        .collect();
    for (stream, op) in view.ops().filter(may_have_started) {
        for (other, first) in &large {
            if other.id != stream.id
                && other.context == stream.context
                && first.queued_ns < op.queued_ns
            {
                graph.add(
                    view.op_node(stream, op),
                    view.op_node(other, first),
                    Rule::FullDevice,
                    Certainty::Possible,
                );
            }
        }
    }
}
