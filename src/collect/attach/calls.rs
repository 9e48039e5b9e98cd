//! Which driver call or host callback a thread is in, where only its stack can tell.

use std::time::Duration;

use crate::abi::{Call, Role};
use crate::evidence::{CallSpan, Frame, ProcessState};

/// The libraries that the driver itself runs on.
const BELOW_DRIVER: [&str; 9] =
    ["libc.so", "libc-", "libpthread", "libdl", "librt", "libm.so", "ld-", "libnvidia-", "["];

/// Each call is given the same start, so that it is the same call in every sample.
pub fn infer(state: &mut ProcessState, began_ns: u64) {
    for thread in &mut state.threads {
        let frames: Vec<_> = state.stacks.frames(thread.stack).collect();
        let span = |call| CallSpan::new(call, thread.tid, began_ns, Duration::ZERO);
        thread.call = call_of(&frames).map(|call| CallSpan { stack: thread.stack, ..span(call) });
        thread.is_polling =
            thread.call.as_ref().is_some_and(|span| span.call.role() == Role::Query);
        thread.callback = is_callback(&frames).then(|| span(Call::LaunchHostFunc));
        thread.uses_cuda = thread.call.is_some() || thread.callback.is_some();
    }
}

fn module(frame: &Frame) -> &str {
    frame.module.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

fn is_drivers(frame: &Frame) -> bool {
    module(frame).starts_with("libcuda.so")
}

fn is_system(frame: &Frame) -> bool {
    BELOW_DRIVER.iter().any(|start| module(frame).starts_with(start))
}

/// The driver's inner frames have no names. With some drivers the outermost has none either, and
/// then the runtime's does.
fn call_of(frames: &[&Frame]) -> Option<Call> {
    let inside = frames.iter().take_while(|frame| is_system(frame) || is_drivers(frame)).count();
    let own = frames[..inside].iter().rev().filter(|frame| is_drivers(frame));
    let callers = frames[inside..].iter().take_while(|frame| !frame.is_telling());
    let callers = callers.filter(|_| own.clone().next().is_some());
    own.clone().chain(callers).find_map(|frame| named(frame.function.as_deref()?))
}

/// The call behind `cuMemFree_v2`, `cuStreamSynchronize_ptsz` or `cudaFree`.
fn named(function: &str) -> Option<Call> {
    let name = function.split('_').next()?;
    match name.strip_prefix("cuda") {
        Some("DeviceSynchronize") => Some(Call::CtxSynchronize),
        Some("Free") => Some(Call::MemFree),
        Some("FreeHost") => Some(Call::MemFreeHost),
        Some("Malloc") => Some(Call::MemAlloc),
        Some(rest) => Call::named(format!("cu{rest}").as_bytes()),
        None => Call::named(name.as_bytes()),
    }
}

/// Whether a thread that the driver started is running code that is not the driver's.
fn is_callback(frames: &[&Frame]) -> bool {
    let mut outermost_first = frames.iter().rev().filter(|frame| !is_system(frame));
    frames.last().is_some_and(|frame| is_system(frame))
        && outermost_first.next().is_some_and(|frame| is_drivers(frame))
        && outermost_first.any(|frame| !is_drivers(frame))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `module:function`, innermost first.
    fn stack(text: &str) -> Vec<Frame> {
        let frame = |word: &str| {
            let (module, function) = word.split_once(':').unzip();
            let unnamed = Frame::unnamed(format!("/lib/{}", module.unwrap_or(word)), 0);
            Frame { function: function.map(Into::into), ..unnamed }
        };
        text.split(' ').map(frame).collect()
    }

    #[test]
    fn a_stack_shows_its_call_or_its_callback() {
        for (text, call, callback) in [
            (
                "libc.so.6 libcuda.so.1 libcuda.so.1:cuMemFree_v2 app libc.so.6",
                Some(Call::MemFree),
                false,
            ),
            (
                "libcuda.so.1 libcudart.so libcudart.so:cudaStreamSynchronize app",
                Some(Call::StreamSynchronize),
                false,
            ),
            ("libc.so.6:poll libcuda.so.1 libcuda.so.1 libc.so.6", None, false),
            ("libc.so.6 libpython3.so:take_gil libcuda.so.1 libc.so.6", None, true),
            ("libc.so.6:sleep app:cudaFree libc.so.6", None, false),
        ] {
            let frames = stack(text);
            let frames: Vec<_> = frames.iter().collect();
            assert_eq!((call_of(&frames), is_callback(&frames)), (call, callback), "{text}");
        }
    }
}
