//! Stream captures, and what goes into graphs.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::abi::record::{CallEvent, EventKind, Flags, OpRef, Priority};
use crate::abi::{Call, Code, Role};
use crate::call::Passage;
use crate::sites::Depth;
use crate::{callback, driver, kernels, querier};

/// The captures that have begun and were not seen to end. While there is none, no stream is asked.
static IN_PROGRESS: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn any() -> bool {
    IN_PROGRESS.load(SeqCst) != 0
}

pub fn on_fork() {
    IN_PROGRESS.store(0, SeqCst);
}

/// The id of the capture that takes the stream's work. It is zero where that is not known.
#[inline]
pub fn of_stream(handle: u64) -> Option<u64> {
    any().then(|| ask(handle)).flatten()
}

fn ask(handle: u64) -> Option<u64> {
    let (mut status, mut id) = (0, 0);
    // SAFETY: the program is about to use the same stream.
    let code = unsafe { driver::capture_info(handle, &mut status, &mut id) };
    (code != Code::SUCCESS || status != 0).then_some(id)
}

/// Makes a call that begins or ends a capture, and tells the supervisor.
pub fn run(passage: &mut Passage) {
    let handle = passage.stream_handle().unwrap_or(0);
    passage.event.op = passage.slot(handle).map_or(OpRef::default(), |slot| OpRef::new(slot, 0));
    if passage.call.role() == Role::BeginCapture {
        let _exclusion = querier::exclude(None);
        IN_PROGRESS.fetch_add(1, SeqCst);
        passage.invoke();
        if !passage.succeeded() {
            IN_PROGRESS.fetch_sub(1, SeqCst);
            return;
        }
        let mode = if passage.call == Call::StreamBeginCapture { 1 } else { 5 };
        passage.event.extra = passage.arguments.int(mode).into();
    } else {
        let capture = of_stream(handle);
        passage.invoke();
        // An end on the wrong thread or stream may leave the capture running.
        if capture.is_some() && (passage.succeeded() || ask(handle).is_none()) {
            IN_PROGRESS.fetch_sub(1, SeqCst);
        }
        // SAFETY: the second argument is null, or is where the driver has written the graph.
        let graph = || unsafe { (passage.arguments[1] as *const u64).as_ref().copied() };
        passage.event.object = passage.succeeded().then(graph).flatten().unwrap_or(0);
        passage.event.extra = capture.unwrap_or(0);
        if Code(passage.event.code).is_capture_error() {
            return;
        }
    }
    passage.slots.process.queue.push(&passage.event, Priority::Context);
}

/// Makes a call whose work goes into a graph, and not into its stream.
#[cold]
pub fn add_node(passage: &mut Passage, capture: u64) {
    passage.event.flags = Flags::CAPTURED;
    passage.invoke_with(callback::second_argument(passage, None));
    let process = passage.slots.process;
    if passage.call.records_event() {
        process.streams.events.remove(passage.arguments[0]);
    }
    if passage.succeeded() && passage.call.can_stall_stream() {
        let node = CallEvent { kind: EventKind::GRAPH_NODE, extra: capture, ..passage.event };
        process.queue.push(&node, Priority::Detail);
    }
}

/// Follows a successful call that may concern a graph. Says whether the supervisor must hear of it.
pub fn follow_graph(passage: &mut Passage) -> bool {
    use Call::*;
    let arguments = passage.arguments;
    match passage.call {
        GraphInstantiate | GraphInstantiateWithFlags | GraphInstantiateWithParams | GraphClone => {
            (passage.event.object, passage.event.extra) = (passage.result(), arguments[1]);
        }
        GraphExecUpdate => passage.event.extra = arguments[1],
        GraphAddChildGraphNode => {
            (passage.event.object, passage.event.extra) = (arguments[1], arguments[4])
        }
        GraphAddKernelNode => {
            // SAFETY: the driver has just read the parameters, which start with the function.
            passage.event.name =
                kernels::name_of(passage, unsafe { *(arguments[4] as *const u64) });
            (passage.event.kind, passage.event.extra) = (EventKind::GRAPH_NODE, arguments[1]);
            passage.note_site(Depth::Whole);
        }
        // The graph now has a node that is not followed.
        GraphAddNode
        | GraphAddHostNode
        | GraphAddEventWaitNode
        | GraphAddBatchMemOpNode
        | GraphAddExternalSemaphoresWaitNode => {
            (passage.event.kind, passage.event.extra) = (EventKind::GRAPH_NODE, arguments[1]);
            passage.note_site(Depth::Whole);
        }
        GraphDestroy | GraphExecDestroy => {}
        _ => return false,
    }
    true
}
