//! The rules that draw the wait-for graph: one for each kind of wait.

mod callbacks;
mod connections;
mod context;
pub mod driver_lock;
mod events;
mod full_device;
pub mod full_queue;
mod gil;
mod legacy_stream;
mod locks;
pub mod nccl;
mod stream_order;

use super::graph::Graph;
use super::scene::{ProcessView, Scene};

/// The rules about one process.
const RULES: &[fn(&ProcessView, &mut Graph)] = &[
    stream_order::draw,
    events::draw,
    legacy_stream::draw,
    context::draw,
    context::draw_lazy_loading,
    full_queue::draw,
    connections::draw,
    full_device::draw,
    driver_lock::draw,
    callbacks::draw,
    gil::draw,
];

/// Only the waits of threads for each other.
pub fn draw_host(scene: &Scene) -> Graph {
    let mut graph = Graph::default();
    scene.processes.iter().for_each(|view| gil::draw(view, &mut graph));
    locks::draw(scene, &mut graph);
    graph
}

pub fn draw(scene: &Scene) -> Graph {
    let mut graph = Graph::default();
    for view in &scene.processes {
        RULES.iter().for_each(|rule| rule(view, &mut graph));
    }
    locks::draw(scene, &mut graph);
    nccl::draw(scene, &mut graph);
    // These come last, since they are only for waits that nothing else explains.
    scene.processes.iter().for_each(|view| callbacks::draw_unknown_streams(view, &mut graph));
    callbacks::draw_long_callbacks(scene, &mut graph);
    graph
}
