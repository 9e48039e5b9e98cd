//! A path through the graph, as the links that a person would follow.

use crate::analysis::graph::{Certainty, Edge, Rule, Trace};
use crate::analysis::places::at;
use crate::analysis::roots::{self, stream_name};
use crate::analysis::scene::{Node, Scene};
use crate::evidence::{Owner, Stall};
use crate::report::model::{Link, Root, What, process_name, thread_label};

/// `root` is named by the last link, if it is on the device.
pub fn links(
    scene: &Scene,
    trace: &Trace,
    stall: Option<&Stall>,
    root: Option<&Root>,
) -> Vec<Link> {
    let start = trace.path[0].0;
    let text = match scene.thread(start) {
        Some(_) => format!("{} {}", who(scene, start, None), doing(scene, start)),
        None => {
            let site =
                scene.state(start).stacks.location(stall.and_then(|stall| stall.wait.span.stack));
            format!("the program is idle, and its callback queued{} has not run", at(site))
        }
    };
    follow(scene, trace, link(scene, start, text, None), root, "is")
}

/// The same for a call that has since returned.
pub fn past_links(scene: &Scene, trace: &Trace, first: Link, root: &Root) -> Vec<Link> {
    follow(scene, trace, first, Some(root), "was")
}

fn follow(scene: &Scene, trace: &Trace, first: Link, root: Option<&Root>, is: &str) -> Vec<Link> {
    let (path, mut links) = (&trace.path, vec![first]);
    for (index, pair) in path.windows(2).enumerate() {
        let [(from, _), (to, Some(edge))] = *pair else { continue };
        let closes_cycle = path[..=index].iter().any(|step| step.0 == to);
        let waits = if links.len() == 1 { "waiting for" } else { "which waits for" };
        links.extend(
            hop(scene, (from, to), edge, waits, closes_cycle)
                .map(|text| link(scene, to, text, Some(edge))),
        );
    }
    if let Some(root) = root.filter(|root| root.what.is_on_device()) {
        let subject = roots::subject(root);
        let lead = if links.len() == 1 {
            "behind".into()
        } else if root.what.runs() {
            format!("which {is} running")
        } else {
            format!("which {is} held by")
        };

        let text = format!("{lead} {}", subject.strip_prefix("kernel ").unwrap_or(&subject));
        links.push(Link::to(root, text));
    }
    links
}

fn link(scene: &Scene, node: Node, text: String, edge: Option<Edge>) -> Link {
    let Root { what, name, location, pid, rank, stream, .. } = roots::of_node(scene, node);
    let is_counted =
        |edge: Edge| matches!(edge.rule, Rule::Collective | Rule::Missing | Rule::QueuedBehind);
    let inferred =
        edge.is_some_and(|edge| edge.certainty != Certainty::Observed && !is_counted(edge));
    let (what, name, location) = match edge.map(|edge| edge.rule) {
        Some(Rule::Event) => (What::Event, stream, location),
        Some(Rule::FullQueue) => (What::Queue, stream, None),
        Some(_) if stream.is_some() => (What::Stream, stream, None),
        _ => (what, name, location),
    };
    Link { what, name, location, pid, rank, text, inferred }
}

/// A thread, with its process where the job has several and it is not that of `neighbour`.
fn who(scene: &Scene, node: Node, neighbour: Option<Node>) -> String {
    let (root, state) = (roots::of_node(scene, node), scene.state(node));
    let label = thread_label(
        root.tid.unwrap_or(0),
        scene.thread(node).and_then(|thread| thread.name.as_deref()),
    );
    let is_plain = scene.processes.len() == 1
        || neighbour.is_some_and(|neighbour| neighbour.process == node.process);
    if is_plain { label } else { format!("{label} of {}", process_name(state.pid, state.rank)) }
}

fn process_of(scene: &Scene, node: Node) -> String {
    let Root { pid, rank, .. } = roots::of_node(scene, node);
    process_name(pid, rank)
}

/// `is in cuMemFree at train.py:12 in step`.
fn doing(scene: &Scene, node: Node) -> String {
    let Some(thread) = scene.thread(node) else { return "is gone".into() };
    let site = scene.state(node).stacks.location(thread.stack).filter(|site| site.is_telling());
    let at = site.map(|site| format!(" at {}", site.short_with_function())).unwrap_or_default();
    match (&thread.call, &thread.callback) {
        (Some(call), _) if thread.is_polling => format!("is polling with {}{at}", call.call),
        (Some(call), _) => format!("is in {}{at}", call.call),
        (None, Some(_)) => format!("is in a host callback{at}"),
        (None, None) if at.is_empty() => "is outside the driver".into(),
        (None, None) => format!("is{at}"),
    }
}

/// None for a step that only moves along a stream.
fn hop(
    scene: &Scene,
    (from, to): (Node, Node),
    edge: Edge,
    waits: &str,
    closes_cycle: bool,
) -> Option<String> {
    let stream = scene.op(to).map(|(stream, _)| stream_name(stream));
    let place =
        |node| at(scene.op(node).and_then(|(_, op)| scene.state(node).stacks.location(op.stack)));
    let thread = || who(scene, to, Some(from));
    let and_doing =
        || if closes_cycle { String::new() } else { format!(", which {}", doing(scene, to)) };
    // A callback whose stream is not known is reached straight from the call.
    let work = || stream.clone().unwrap_or_else(|| format!("a host callback on {}", thread()));
    Some(match edge.rule {
        Rule::StreamOrder => return None,
        Rule::Stream => format!("{waits} {}", work()),
        Rule::Event if scene.op(from).is_some() => {
            format!("which waits{} for an event recorded on {}{}", place(from), work(), place(to))
        }
        Rule::Event => format!("{waits} an event recorded on {}{}", work(), place(to)),
        Rule::LegacyStream => {
            format!("{waits} {}, since the default stream and blocking streams take turns", work())
        }
        Rule::Context => format!("{waits} all work in its context, and so for {}", work()),
        Rule::LazyLoading => format!(
            "{waits} all work in its context, to load a kernel at its first launch, and so for {}",
            work()
        ),
        Rule::FullQueue => format!("{waits} room in the full launch queue of {}", work()),
        Rule::Connection => {
            let connections = scene.state(to).work.connections;
            let shares = if connections == 1 { "shares" } else { "may share" };
            let other = stream.clone().unwrap_or_else(|| thread() + &and_doing());
            format!(
                "which {shares} its connection (CUDA_DEVICE_MAX_CONNECTIONS={connections}) with {other}"
            )
        }
        Rule::FullDevice => format!("which may find no room on the GPU beside {}", work()),
        Rule::DriverLock => format!("{waits} the driver's lock"),
        Rule::Callback => {
            let queued =
                Some(place(from)).filter(|at| !at.is_empty()).map(|at| format!(", queued{at},"));
            let site =
                scene.thread(to).and_then(|thread| scene.state(to).stacks.location(thread.stack));
            format!(
                "which is running a host callback{} on {}{}",
                queued.unwrap_or_default(),
                thread(),
                at(site)
            )
        }
        Rule::CallbackTurn => format!(
            "whose callback waits for its turn behind another on {}{}",
            thread(),
            and_doing()
        ),
        Rule::LongCallback => {
            format!("which does not return, and probably waits for {}{}", thread(), and_doing())
        }
        Rule::Gil => format!("{waits} the GIL"),
        Rule::Lock => {
            let lock = roots::of_node(scene, to).name.unwrap_or_default();
            let fate = match scene.lock(to).map(|lock| lock.owner) {
                Some(Owner::Gone(tid)) => format!(", whose owner, thread {tid}, has ended"),
                Some(Owner::BeforeFork(tid)) => {
                    format!(", which thread {tid} of its parent held at the fork")
                }
                _ => String::new(),
            };
            format!("{waits} {lock}{fate}")
        }
        Rule::Join => format!("{waits} the end of {}{}", thread(), and_doing()),
        Rule::Child => {
            format!("{waits} the end of its child, and so of {}{}", thread(), and_doing())
        }
        Rule::Collective => {
            let lead = if scene.op(from).is_some() { "which is running" } else { waits };
            format!("{lead} {}", super::ranks::name(scene, scene.meeting(to)?))
        }
        Rule::Missing => format!("which {} has not entered", process_of(scene, to)),
        Rule::Occupied => format!("since its {} {}", thread(), doing(scene, to)),
        Rule::QueuedBehind => {
            format!("which {} has queued behind other work on {}", process_of(scene, to), work())
        }
        Rule::Holder => format!("which is held by {}{}", thread(), and_doing()),
    })
}
