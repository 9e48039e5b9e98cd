//! A process's graphs: the kernels in each, and where they were captured or added.

use std::collections::HashMap;
use std::rc::Rc;

use super::area::Area;
use super::communicators::Transfer;
use crate::abi::Call;
use crate::abi::record::{CallEvent, Flags};
use crate::evidence::{Graph, GraphNode};
use crate::inspect;

const MOST_GRAPHS: usize = 1 << 14;
const MOST_NODES: usize = 512;

#[derive(Default)]
pub struct Graphs {
    /// By the id of the capture.
    capturing: HashMap<u64, Nodes>,
    /// By the handle of a graph, or of an executable graph.
    built: HashMap<u64, Rc<Nodes>>,
}

#[derive(Clone, Default)]
struct Nodes {
    /// The call, its site, the text of the kernel's name, and a callback's function.
    distinct: Vec<(Call, u32, u32, u64)>,
    is_partial: bool,
    /// The transfers of NCCL, in order.
    transfers: Vec<Transfer>,
}

impl Nodes {
    fn add(&mut self, node: (Call, u32, u32, u64)) {
        if !self.distinct.contains(&node) {
            self.is_partial |= self.distinct.len() >= MOST_NODES;
            self.distinct.extend((!self.is_partial).then_some(node));
        }
    }

    fn join(&mut self, other: &Self) {
        other.distinct.iter().for_each(|&node| self.add(node));
        self.is_partial |= other.is_partial;
        self.transfers.extend(&other.transfers);
    }
}

impl Graphs {
    pub fn add_node(&mut self, call: Call, event: &CallEvent) {
        let is_captured = event.flags.has(Flags::CAPTURED);
        let node = (call, event.site, event.name, if is_captured { event.object } else { 0 });
        match is_captured {
            true if self.capturing.len() < MOST_GRAPHS => {
                self.capturing.entry(event.extra).or_default().add(node)
            }
            true => {}
            false => self.edit(event.extra, |nodes| nodes.add(node)),
        }
    }

    pub fn add_transfer(&mut self, capture: u64, transfer: Transfer) {
        self.capturing.entry(capture).or_default().transfers.push(transfer);
    }

    /// The transfers that each launch of a graph makes.
    pub fn transfers(&self, graph: u64) -> &[Transfer] {
        self.built.get(&graph).map_or(&[], |nodes| &nodes.transfers)
    }

    /// A transfer of this communicator that is in a graph which has not been destroyed.
    pub fn held(&self, communicator: u64) -> Option<&Transfer> {
        let transfers = self.built.values().flat_map(|nodes| &nodes.transfers);
        transfers
            .filter(|transfer| transfer.handle == communicator)
            .min_by_key(|transfer| transfer.stack)
    }

    /// Follows a call that ended a capture, or that made, changed or destroyed a graph.
    pub fn follow(&mut self, call: Call, event: &CallEvent) {
        let source = self.built.get(&event.extra).cloned();
        match call {
            Call::StreamEndCapture => {
                let captured = self.capturing.remove(&event.extra).unwrap_or_default();
                self.edit(event.object, |nodes| nodes.join(&captured));
            }
            Call::GraphAddChildGraphNode => {
                self.edit(event.object, |nodes| nodes.join(&source.unwrap_or_default()));
            }
            Call::GraphDestroy | Call::GraphExecDestroy | Call::StreamBeginRecaptureToGraph => {
                _ = self.built.remove(&event.object)
            }
            Call::GraphInstantiate
            | Call::GraphInstantiateWithFlags
            | Call::GraphInstantiateWithParams
            | Call::GraphClone
            | Call::GraphExecUpdate => match source.filter(|_| self.built.len() < MOST_GRAPHS) {
                Some(source) => _ = self.built.insert(event.object, source),
                None => _ = self.built.remove(&event.object),
            },
            _ => {}
        }
    }

    fn edit(&mut self, graph: u64, change: impl FnOnce(&mut Nodes)) {
        if graph != 0 && self.built.len() < MOST_GRAPHS {
            change(Rc::make_mut(self.built.entry(graph).or_default()));
        }
    }

    /// After events were dropped, a handle may since have passed to another graph.
    pub fn forget(&mut self) {
        self.built.clear();
        self.capturing.values_mut().for_each(|nodes| nodes.is_partial = true);
    }

    pub fn evidence(&self, handle: u64, area: &Area) -> Graph {
        let nodes = self.built.get(&handle);
        let node = |&(call, site, name, function): &(Call, u32, u32, u64)| GraphNode {
            call,
            stack: (site != 0).then_some(site),
            kernel: area.text(name).map(|name| inspect::demangle(&name)),
            function,
        };
        Graph {
            handle,
            nodes: nodes.iter().flat_map(|nodes| &nodes.distinct).map(node).collect(),
            is_partial: nodes.is_none_or(|nodes| nodes.is_partial),
        }
    }
}
