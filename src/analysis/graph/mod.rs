//! The wait-for graph. An edge from one node to another says that the first cannot finish before
//! the second does.

mod search;

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::scene::Node;
pub use search::{Cause, Search, Trace};

/// The rule that drew an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// A call waits for a stream.
    Stream,
    StreamOrder,
    Event,
    LegacyStream,
    Context,
    LazyLoading,
    FullQueue,
    Connection,
    FullDevice,
    DriverLock,
    /// An operation is the callback that a thread runs.
    Callback,
    /// A callback waits for its turn behind another.
    CallbackTurn,
    LongCallback,
    Gil,
    Lock,
    Join,
    Child,
    /// From a lock to the thread that has it.
    Holder,
    /// From a transfer, or the thread that is starting it, to its meeting.
    Collective,
    /// From a meeting to a rank that has not entered it, and from there to that rank's thread.
    Missing,
    Occupied,
    /// From a meeting to the work that a rank has queued before it.
    QueuedBehind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// The evidence and CUDA's documented behaviour show it.
    Observed,
    /// It rests on how the driver was measured to behave, or is the likely explanation.
    Inferred,
    /// It cannot be ruled out. Such an edge adds candidates, and never makes a cycle.
    Possible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    pub certainty: Certainty,
    pub rule: Rule,
}

/// A node, and the edge by which a path reached it.
pub type Step = (Node, Option<Edge>);

#[derive(Default)]
pub struct Graph(BTreeMap<Node, BTreeMap<Node, Edge>>);

impl Edge {
    pub fn is_firm(self) -> bool {
        self.certainty != Certainty::Possible
    }
}

impl Graph {
    /// Of two edges between the same nodes, the more certain one is kept.
    pub fn add(&mut self, from: Node, to: Node, rule: Rule, certainty: Certainty) {
        let edge = Edge { certainty, rule };
        let known = self.0.entry(from).or_default().entry(to).or_insert(edge);
        *known = edge.min(*known);
        self.0.entry(to).or_default();
    }

    pub fn edges(&self, from: Node) -> impl Iterator<Item = (Node, Edge)> {
        self.0.get(&from).into_iter().flatten().map(|(&to, &edge)| (to, edge))
    }

    pub fn firm_edges(&self, from: Node) -> impl Iterator<Item = (Node, Edge)> {
        self.edges(from).filter(|(_, edge)| edge.is_firm())
    }

    /// Everything that `start` waits for over edges that `may_follow`, nearest first.
    pub fn reach(&self, start: Node, may_follow: impl Fn(Edge) -> bool) -> Reach {
        let mut reach = Reach { nodes: Vec::new(), steps: HashMap::from([(start, None)]) };
        let mut queue = VecDeque::from([start]);
        while let Some(node) = queue.pop_front() {
            reach.nodes.push(node);
            for (next, edge) in self.edges(node).filter(|&(_, edge)| may_follow(edge)) {
                reach.steps.entry(next).or_insert_with(|| {
                    queue.push_back(next);
                    Some((node, edge))
                });
            }
        }
        reach
    }

    /// The strongly connected components over firm edges. Each comes after all that it waits for.
    fn components(&self) -> Vec<Vec<Node>> {
        let mut graph = petgraph::Graph::<Node, ()>::new();
        let indices: HashMap<_, _> =
            self.0.keys().map(|&node| (node, graph.add_node(node))).collect();
        for &from in self.0.keys() {
            self.firm_edges(from)
                .for_each(|(to, _)| _ = graph.add_edge(indices[&from], indices[&to], ()));
        }
        let components = petgraph::algo::kosaraju_scc(&graph).into_iter();
        components.map(|members| members.into_iter().map(|index| graph[index]).collect()).collect()
    }
}

pub struct Reach {
    pub nodes: Vec<Node>,
    /// How each node was first reached.
    steps: HashMap<Node, Option<(Node, Edge)>>,
}

impl Reach {
    pub fn contains(&self, node: Node) -> bool {
        self.steps.contains_key(&node)
    }

    /// A shortest path from the start to a node that was reached.
    pub fn path_to(&self, end: Node) -> Vec<Step> {
        let step = |node| self.steps.get(&node).copied().flatten();
        let back = std::iter::successors(Some(end), |&node| Some(step(node)?.0));
        let mut path: Vec<_> = back.map(|node| (node, step(node).map(|before| before.1))).collect();
        path.reverse();
        path
    }
}
