//! Some calls wait for all the work that was queued in their context before them.

use crate::abi::{Call, Role};
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::ProcessView;
use crate::evidence::CallSpan;

pub fn draw(view: &ProcessView, graph: &mut Graph) {
    use Role::*;
    for call in &view.calls {
        let certainty = match call.call.role() {
            _ if call.call.waits_for_context() => Certainty::Observed,
            // These wait only now and then, or were not measured.
            Unmap | Configure | CreateStream | EndContext | Load | Resolve | Unload => {
                Certainty::Inferred
            }
            _ => continue,
        };
        wait_for_context(view, call, Rule::Context, certainty, graph);
    }
}

/// A kernel's first launch loads it, which waits as loading a module does.
pub fn draw_lazy_loading(view: &ProcessView, graph: &mut Graph) {
    for call in view.calls.iter().filter(|call| call.is_first_launch) {
        wait_for_context(view, call, Rule::LazyLoading, Certainty::Inferred, graph);
    }
}

fn wait_for_context(
    view: &ProcessView,
    call: &CallSpan,
    rule: Rule,
    certainty: Certainty,
    graph: &mut Graph,
) {
    let context = if call.call == Call::CtxDestroy { call.object } else { call.context };
    let (waiter, may_share) =
        (view.thread_node(call.tid), |other| context == 0 || other == 0 || other == context);
    for stream in
        view.streams().filter(|stream| may_share(stream.context) || stream.green_context == context)
    {
        if let Some(op) = stream.before(call.began_ns) {
            graph.add(waiter, view.op_node(stream, op), rule, certainty);
        }
    }
    // A callback whose place on a stream is not known.
    for callback in view.state.threads.iter().filter_map(|thread| thread.callback.as_ref()) {
        let is_placed = callback.op.is_some_and(|op| op.position > 0);
        if !is_placed && callback.tid != call.tid && may_share(callback.context) {
            graph.add(waiter, view.thread_node(callback.tid), rule, Certainty::Inferred);
        }
    }
}
