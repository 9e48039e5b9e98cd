//! A thread waits for the owner of a lock, for the thread that it joins, or for its child process.
//!
//! A lock that nobody can release is a node that waits for nothing.

use std::collections::HashMap;

use crate::abi::Role;
use crate::analysis::graph::{Certainty, Graph, Rule};
use crate::analysis::scene::{Node, Part, ProcessView, Scene};
use crate::evidence::{Blocker, Lock, LockKind, Owner, Thread};

/// A host, a process id there, and for a child perhaps its own id.
type Key<'a> = (&'a str, u32, Option<u32>);

/// Processes by some key. One that several share names none.
#[derive(Default)]
struct Index<'a>(HashMap<Key<'a>, Option<&'a ProcessView<'a>>>);

impl<'a> Index<'a> {
    fn add(&mut self, key: Key<'a>, view: &'a ProcessView<'a>) {
        self.0.entry(key).and_modify(|known| *known = None).or_insert(Some(view));
    }

    fn get(&self, key: Key<'a>) -> Option<&'a ProcessView<'a>> {
        *self.0.get(&key)?
    }
}

pub fn draw(scene: &Scene, graph: &mut Graph) {
    let (mut processes, mut children) = (Index::default(), Index::default());
    for view in &scene.processes {
        let state = view.state;
        processes.add((&state.host, state.pid, None), view);
        for child in [None, Some(state.pid)] {
            state
                .parent
                .into_iter()
                .for_each(|parent| children.add((&state.host, parent, child), view));
        }
    }
    // A callback that has yet to run may do it too.
    let can_unlock = |view: &ProcessView| {
        view.state.threads.iter().any(|thread| is_free(view, thread))
            || (view.ops().any(|(_, op)| op.call.role() == Role::Callback)
                && view.state.threads.iter().all(|thread| thread.callback.is_none()))
    };
    let any_can_unlock = scene.processes.iter().any(can_unlock);
    for view in &scene.processes {
        let (host, pid, threads) = (view.state.host.as_str(), view.state.pid, &view.state.threads);
        let own_can_unlock = can_unlock(view);
        let may_be_unlocked =
            |lock: Lock| if lock.is_shared { any_can_unlock } else { own_can_unlock };
        for thread in threads.iter().filter(|thread| !thread.has_moved()) {
            let waiter = view.thread_node(thread.tid);
            match thread.blocker {
                Some(Blocker::Join(tid)) => {
                    graph.add(waiter, view.thread_node(tid), Rule::Join, Certainty::Observed)
                }
                Some(Blocker::Child(child)) => {
                    // A process nearly always lasts as long as its first thread does.
                    if let Some(child) = children.get((host, pid, child)) {
                        let main = child.thread_node(child.state.pid);
                        graph.add(waiter, main, Rule::Child, Certainty::Inferred);
                    }
                }
                Some(Blocker::Lock(lock))
                    if !(may_be_unlocked(lock) && may_be_handed_over(pid, thread, lock)) =>
                {
                    let owner = match lock.owner {
                        Owner::Thread { pid: own, tid } if own == pid => {
                            Some(view.thread_node(tid))
                        }
                        Owner::Thread { pid, tid } => match processes.get((host, pid, None)) {
                            Some(other) => Some(other.thread_node(tid)),
                            None => continue,
                        },
                        Owner::Gone(_) | Owner::BeforeFork(_) => None,
                        Owner::Readers => continue,
                    };
                    draw_lock(view, thread, lock, owner, graph);
                }
                _ => {}
            }
        }
    }
}

fn draw_lock(
    view: &ProcessView,
    thread: &Thread,
    lock: Lock,
    owner: Option<Node>,
    graph: &mut Graph,
) {
    let (part, rule) = match (lock.owner, &thread.call) {
        (Owner::Thread { tid, .. }, Some(_)) if !thread.is_polling => {
            (Part::DriverLock(tid), Rule::DriverLock)
        }
        _ => (Part::Lock(lock.address), Rule::Lock),
    };
    let node = view.node(part);
    graph.add(view.thread_node(thread.tid), node, rule, Certainty::Observed);
    owner.into_iter().for_each(|owner| graph.add(node, owner, Rule::Holder, Certainty::Observed));
}

/// A plain mutex can serve as a semaphore: one thread locks it, and another unlocks it. Its owner
/// may then have ended, or wait for it again.
fn may_be_handed_over(pid: u32, waiter: &Thread, lock: Lock) -> bool {
    match lock.owner {
        // The thread that forked goes on as the first, with the locks that it had.
        Owner::BeforeFork(_) => waiter.tid != pid,
        _ if lock.kind != LockKind::Mutex => false,
        Owner::Thread { tid, .. } => tid == waiter.tid,
        Owner::Gone(_) | Owner::Readers => true,
    }
}

/// Whether a thread runs the program's own code, and needs no other thread in order to go on.
pub fn is_free(view: &ProcessView, thread: &Thread) -> bool {
    let place = view.state.stacks.location(thread.stack);
    let sleeps =
        thread.blocker.is_some_and(|blocker| !matches!(blocker, Blocker::Gil | Blocker::Child(_)));
    // The driver gives its own threads such names.
    let is_drivers = thread.name.as_ref().is_some_and(|name| name.starts_with("cuda"));
    let may_be_own =
        place.map_or(thread.stack_gap.is_some() && !is_drivers, |place| place.is_users());
    may_be_own && (!sleeps || thread.has_moved())
}
