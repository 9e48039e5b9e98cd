//! Host callbacks. One thread of the driver runs them all, one at a time.

use crate::abi::Role;
use crate::analysis::graph::{Certainty, Edge, Graph, Rule};
use crate::analysis::scene::{Scene, Subject};

pub fn draw(subject: &Subject, graph: &mut Graph) {
    for callback in subject.state.threads.iter().filter_map(|thread| thread.callback.as_ref()) {
        let runner = subject.thread_node(callback.tid);
        let is_elsewhere = |id| callback.op.is_some_and(|op| op.position > 0 || op.stream != id);
        for (stream, op) in subject.ops().filter(|(stream, _)| callback.may_be_in(stream.context)) {
            let mut nodes = subject.state.work.graph(op).into_iter().flat_map(|graph| &graph.nodes);
            let (rule, certainty) = match op.call.role() {
                _ if callback.op == Some(stream.id_of(op)) => (Rule::Callback, Certainty::Observed),
                Role::Callback if op.object == callback.object && !is_elsewhere(stream.id) => {
                    (Rule::Callback, Certainty::Inferred)
                }
                Role::Callback => (Rule::CallbackTurn, Certainty::Inferred),
                _ if callback.op.is_none()
                    && nodes.any(|node| node.function == callback.object) =>
                {
                    (Rule::Callback, Certainty::Inferred)
                }
                _ => continue,
            };
            graph.add(subject.op_node(stream, op), runner, rule, certainty);
        }
    }
}

/// A callback that does not return while a thread waits for it is most likely waiting for that
/// thread, through a lock that has no owner to show.
pub fn draw_long_callbacks(scene: &Scene, graph: &mut Graph) {
    for subject in &scene.processes {
        let callbacks = subject.state.threads.iter().filter_map(|thread| thread.callback.as_ref());
        let mut long: Vec<_> =
            callbacks.filter(|it| scene.is_overdue(it.time)).map(|it| it.tid).collect();
        long.sort_unstable();
        for runner in long.into_iter().map(|tid| subject.thread_node(tid)) {
            let mut waiters = subject.calls.iter().map(|call| subject.thread_node(call.tid));
            if graph.firm_edges(runner).next().is_none()
                && let Some(waiter) = waiters
                    .find(|&it| it != runner && graph.reach(it, Edge::is_firm).contains(runner))
            {
                graph.add(runner, waiter, Rule::LongCallback, Certainty::Inferred);
            }
        }
    }
}
