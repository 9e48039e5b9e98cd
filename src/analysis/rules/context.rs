//! Some calls wait for all the work that was queued in their context before them.

use crate::abi::{Call, Role};
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::Subject;
use crate::evidence::CallSpan;

pub fn draw(subject: &Subject, graph: &mut Graph) {
    use Role::*;
    for call in &subject.calls {
        let certainty = match call.call.role() {
            _ if call.call.waits_for_context() => Certainty::Observed,
            // These wait only now and then, or were not measured.
            Unmap | Configure | CreateStream | EndContext | Load | Resolve | Unload => {
                Certainty::Inferred
            }
            _ => continue,
        };
        wait_for_context(subject, call, Rule::Context, certainty, graph);
    }
}

/// A kernel's first launch loads it, which waits as loading a module does.
pub fn draw_lazy_loading(subject: &Subject, graph: &mut Graph) {
    for call in subject.calls.iter().filter(|call| call.is_first_launch) {
        wait_for_context(subject, call, Rule::LazyLoading, Certainty::Inferred, graph);
    }
}

fn wait_for_context(
    subject: &Subject,
    call: &CallSpan,
    rule: Rule,
    certainty: Certainty,
    graph: &mut Graph,
) {
    let context = if call.call == Call::CtxDestroy { call.object } else { call.context };
    let (waiter, may_share) =
        (subject.thread_node(call.tid), |other| context == 0 || other == 0 || other == context);
    for stream in subject
        .streams()
        .filter(|stream| may_share(stream.context) || stream.green_context == context)
    {
        if let Some(op) = stream.before(call.began_ns) {
            graph.add(waiter, subject.op_node(stream, op), rule, certainty);
        }
    }
    // A callback whose place on a stream is not known.
    for callback in subject.state.threads.iter().filter_map(|thread| thread.callback.as_ref()) {
        let is_placed = callback.op.is_some_and(|op| op.position > 0);
        if !is_placed && callback.tid != call.tid && may_share(callback.context) {
            graph.add(waiter, subject.thread_node(callback.tid), rule, Certainty::Inferred);
        }
    }
}
