//! The buffers of NCCL's collectives, sends and receives.

use super::TracedCall;
use crate::abi::Call;
use crate::abi::record::{Map, TraceKind};
use crate::calls::nccl;
use crate::stacks::sites::Depth;

/// The size of each `ncclDataType_t`.
const ELEMENT_BYTES: [u64; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

/// From a communicator to this process's rank in it, and above that its size.
static MEMBERS: Map<256> = Map::new();

/// Call it before the call is made.
pub fn trace(traced: &TracedCall) {
    use Call::*;
    let (call, arguments) = (traced.call.plain_form(), traced.arguments);
    if matches!(call, NcclCommDestroy | NcclCommAbort) && arguments[0] != 0 {
        MEMBERS.remove(arguments[0]);
    }
    let Some(transfer) = traced.call.transfer().filter(|_| !traced.is_captured()) else { return };
    let mut intercepted = traced.intercepted();
    intercepted.note_site(Depth::Quick);
    let (tracer, communicator) =
        (traced.tracer(intercepted.event.site), arguments[transfer.communicator]);
    let member = || {
        MEMBERS.get(communicator).or_else(|| {
            let (rank, size) = nccl::ask(&intercepted, communicator)?;
            let member = u64::from(size) << 32 | u64::from(rank);
            MEMBERS.set(communicator, member, |_| true);
            Some(member)
        })
    };
    let member = (communicator != 0).then(member).flatten();
    let element = ELEMENT_BYTES.get(arguments.int(transfer.count + 1) as usize);
    let Some((member, element)) = member.zip(element) else {
        return tracer.add(TraceKind::OPAQUE, 0);
    };
    let (rank, ranks) = (member & u64::from(u32::MAX), member >> 32);
    let part = arguments[transfer.count].saturating_mul(*element);
    let (whole, own) = (part.saturating_mul(ranks), part.saturating_mul(rank));
    let is_root = transfer.peer.is_some_and(|index| u64::from(arguments.int(index)) == rank);
    let (send, receive) = (arguments[0], arguments[transfer.count - 1]);
    let only_if = |condition: bool, bytes| if condition { bytes } else { 0 };

    // A rank's own part is not written if it is already in its place.
    let (read, written) = match call {
        NcclSend => (part, 0),
        NcclRecv => (0, part),
        NcclAllReduce => (part, part),
        NcclReduce => (part, only_if(is_root, part)),
        NcclReduceScatter => (whole, part),
        NcclAlltoAll => (whole, whole),
        NcclBroadcast => (only_if(is_root, part), only_if(!is_root || send != receive, part)),
        NcclScatter => {
            (only_if(is_root, whole), only_if(!is_root || send.wrapping_add(own) != receive, part))
        }
        NcclGather => (part, only_if(is_root, whole)),
        NcclAllGather => (part, whole),
        _ => return tracer.add(TraceKind::OPAQUE, 0),
    };
    tracer.add(TraceKind::COLLECTIVE, communicator);
    if matches!(call, NcclAllGather | NcclGather)
        && written > 0
        && receive.wrapping_add(own) == send
    {
        tracer.access(receive, own, true);
        tracer.access(
            send.wrapping_add(part),
            whole.saturating_sub(own).saturating_sub(part),
            true,
        );
    } else {
        tracer.access(receive, written, true);
    }
    if send != receive || read > written || matches!(call, NcclAllGather | NcclGather) {
        tracer.access(send, read, false);
    }
    tracer.add(TraceKind::RECORD, communicator);
}
