//! Calls of NCCL. The supervisor hears of each before it is made, since it may never return.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::abi::record::{Arena, CallEvent, EventKind, Flags, OpRef, Priority};
use crate::abi::{Call, Transfer};
use crate::calls::captures;
use crate::calls::intercepted::InterceptedCall;
use crate::hooks::lookup;
use crate::process::sys;
use crate::stacks::sites::Depth;

const SUCCESS: u32 = 0;
/// A communicator that does not block has taken the call on.
const IN_PROGRESS: u32 = 7;
const ID_WORDS: usize = 16;
/// On x86-64 a unique id is on the stack, after the six registers. Elsewhere its address is passed.
const ID_IS_ON_STACK: bool = cfg!(target_arch = "x86_64");

/// The communicators whose rank the supervisor knows. One that is pushed out is asked again.
static KNOWN: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];
static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);

fn place_of(communicator: u64) -> &'static AtomicU64 {
    &KNOWN[Arena::mix(0, communicator) as usize % KNOWN.len()]
}

/// Makes the call.
#[inline(never)]
pub fn run(mut intercepted: InterceptedCall) -> u32 {
    let (call, arguments, thread) =
        (intercepted.call, intercepted.arguments, intercepted.slots.thread);
    let depth = &intercepted.local.group_depth;
    match call {
        Call::NcclGroupStart => depth.set(depth.get() + 1),
        Call::NcclGroupEnd => depth.set(depth.get().saturating_sub(1)),
        _ => {}
    }
    let is_grouped = depth.get() > 0;
    // The start of a group, and the end of an inner one, do nothing.
    let is_idle = is_grouped && matches!(call, Call::NcclGroupStart | Call::NcclGroupEnd);
    if !is_idle {
        intercepted.note_site(Depth::Quick);
        intercepted.event.kind = EventKind::NCCL;
        if is_grouped {
            intercepted.event.flags.set(Flags::GROUPED);
        }
        match call.transfer() {
            Some(transfer) => describe_transfer(&mut intercepted, transfer),
            None => describe_other(&mut intercepted),
        }
        tell(&intercepted, intercepted.event);
    }
    let shown = CallEvent {
        kind: EventKind::CALL,
        code: 0,
        name: 0,
        op: OpRef::default(),
        ..intercepted.event
    };
    thread.polling.leave();
    thread.nccl.enter(call, &shown);
    let count = intercepted.binding.signature(call).arguments;
    // SAFETY: the arguments are those that the program meant for this function.
    let code = unsafe { arguments.invoke_with(intercepted.binding.address(), count, arguments[1]) };
    thread.finish(
        call.number() as usize,
        &CallEvent { ended_ns: intercepted.local.now_ns(), ..shown },
    );
    match code {
        SUCCESS | IN_PROGRESS => follow(&intercepted, code == SUCCESS && !is_grouped),
        _ => tell(&intercepted, CallEvent { kind: EventKind::NCCL_FAILED, ..intercepted.event }),
    }
    thread.nccl.leave();
    code
}

fn tell(intercepted: &InterceptedCall, event: CallEvent) {
    intercepted.slots.process.queue.push(&event, Priority::Context);
}

#[inline(always)]
fn describe_transfer(intercepted: &mut InterceptedCall, transfer: Transfer) {
    let arguments = intercepted.arguments;
    let (communicator, reduction) =
        (arguments[transfer.communicator], transfer.reduction.map_or(0, |it| arguments.int(it)));
    introduce(intercepted, communicator);
    let handle = intercepted.stream_handle().unwrap_or(0);
    let capture = captures::of_stream(handle);
    let slot = intercepted.slot(handle).filter(|_| capture.is_none());
    let event = &mut intercepted.event;
    (event.object, event.extra) = (communicator, arguments[transfer.count]);
    event.code = transfer.peer.map_or(0, |index| arguments.int(index));
    event.name = arguments.int(transfer.count + 1).min(0xff) | reduction.min(0xff) << 8;
    if let Some(slot) = slot {
        event.op = OpRef::new(slot, intercepted.slots.process.streams.slots[slot].queued().0);
    }
    if let Some(capture) = capture {
        HAS_CAPTURED.store(true, Relaxed);
        event.flags.set(Flags::CAPTURED);
        event.context = capture;
    }
}

#[cold]
fn describe_other(intercepted: &mut InterceptedCall) {
    let (arguments, event) = (intercepted.arguments, &mut intercepted.event);
    // SAFETY: NCCL is about to read as much at the same address.
    let hash_at = |address: u64, words: usize| unsafe {
        let words = (0..words).filter(|_| address != 0);
        words.fold(0, |hash, index| {
            Arena::mix(hash, (address as *const u32).add(index).read_unaligned().into())
        })
    };
    match intercepted.call {
        Call::NcclCommInitRank | Call::NcclCommInitRankConfig => {
            let (id, rank) =
                if ID_IS_ON_STACK { (arguments.caller.sp, 2) } else { (arguments[2], 3) };
            (event.extra, event.name, event.code) =
                (hash_at(id, 2 * ID_WORDS), arguments.int(1), arguments.int(rank));
        }
        Call::NcclCommInitRankScalable => {
            let words = if arguments.int(3) as i32 > 0 { 2 * ID_WORDS } else { 0 };
            (event.extra, event.name, event.code) =
                (hash_at(arguments[4], words), arguments.int(1), arguments.int(2));
        }
        Call::NcclCommInitAll => {
            (event.extra, event.name) =
                (Arena::mix(event.began_ns, event.tid.into()), arguments.int(1));
        }
        Call::NcclCommSplit => {
            (event.object, event.extra) = (arguments[0], arguments.int(1).into())
        }
        Call::NcclCommShrink => {
            // The ranks that leave may be listed in any order.
            let leavers = (0..u64::from((arguments.int(2) as i32).max(0) as u32))
                .filter(|_| arguments[1] != 0);
            let hashes = leavers.map(|index| hash_at(arguments[1] + 4 * index, 1));
            (event.object, event.extra) = (arguments[0], hashes.fold(0, u64::wrapping_add));
        }
        Call::NcclCommFinalize | Call::NcclCommDestroy | Call::NcclCommAbort => {
            event.object = arguments[0];
            let _ = place_of(arguments[0]).compare_exchange(arguments[0], 0, Relaxed, Relaxed);
        }
        _ => {}
    }
}

/// Tells of the communicators that a call has made. `is_done` says that they are ready for use.
#[inline(always)]
fn follow(intercepted: &InterceptedCall, is_done: bool) {
    use Call::*;
    let arguments = intercepted.arguments;
    let (out, count) = match intercepted.call {
        NcclCommInitRank | NcclCommInitRankConfig | NcclCommInitRankScalable => (arguments[0], 1),
        NcclCommInitAll => (arguments[0], arguments.int(1)),
        NcclCommSplit | NcclCommShrink => (arguments[3], 1),
        _ => return,
    };
    for index in (0..count).filter(|_| out != 0) {
        // SAFETY: NCCL has written a handle there, or null if it is not yet made.
        let communicator = unsafe { (out as *const u64).add(index as usize).read_volatile() };
        let (kind, code) = (EventKind::NCCL_CREATED, index);
        tell(intercepted, CallEvent { kind, object: communicator, code, ..intercepted.event });
        match intercepted.call {
            NcclCommSplit | NcclCommShrink if is_done => introduce(intercepted, communicator),
            NcclCommSplit | NcclCommShrink => {}
            _ => place_of(communicator).store(communicator, Relaxed),
        }
    }
}

/// Makes sure that the supervisor knows the rank and size of a communicator that is ready for use.
#[inline(always)]
fn introduce(intercepted: &InterceptedCall, communicator: u64) {
    if communicator != 0 && place_of(communicator).load(Relaxed) != communicator {
        place_of(communicator).store(communicator, Relaxed);
        if let Some((code, name)) = sys::keeping_errno(|| ask(intercepted, communicator)) {
            let kind = EventKind::NCCL_MEMBER;
            tell(
                intercepted,
                CallEvent { kind, object: communicator, code, name, ..intercepted.event },
            );
        }
    }
}

#[cold]
fn ask(intercepted: &InterceptedCall, communicator: u64) -> Option<(u32, u32)> {
    type Getter = unsafe extern "C" fn(u64, &mut u32) -> u32;
    // SAFETY: the loader gives a C string.
    let library =
        unsafe { sys::dlopen(sys::describe(intercepted.binding.address())?.file, sys::IF_LOADED) };
    let get = |name: &CStr| {
        let (getter, mut value) = (lookup::find(library, name)?, 0);
        // SAFETY: that is its signature, and the program is using the same communicator.
        let code =
            unsafe { std::mem::transmute::<usize, Getter>(getter)(communicator, &mut value) };
        (code == SUCCESS).then_some(value)
    };
    Some((get(c"ncclCommUserRank")?, get(c"ncclCommCount")?))
}

/// Each launch of a graph makes the transfers that were captured in it.
#[inline(always)]
pub fn on_graph_launch(intercepted: &InterceptedCall) {
    if HAS_CAPTURED.load(Relaxed) {
        tell(
            intercepted,
            CallEvent { kind: EventKind::NCCL, flags: Flags::default(), ..intercepted.event },
        );
    }
}
