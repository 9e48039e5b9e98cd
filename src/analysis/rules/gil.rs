//! A thread that needs Python's GIL waits for the thread that holds it.

use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::{Part, ProcessView};
use crate::evidence::Blocker;

pub fn draw(view: &ProcessView, graph: &mut Graph) {
    let threads = || view.state.threads.iter().filter(|thread| !thread.has_moved());
    // A polling loop may let go of the GIL between its queries.
    let Some(holder) = threads().find(|thread| thread.holds_gil && !thread.is_polling) else {
        return;
    };
    let gil = view.node(Part::Gil);
    for waiter in
        threads().filter(|thread| thread.blocker == Some(Blocker::Gil) && !thread.is_polling)
    {
        graph.add(view.thread_node(waiter.tid), gil, Rule::Gil, Certainty::Observed);
        graph.add(gil, view.thread_node(holder.tid), Rule::Holder, Certainty::Observed);
    }
}
