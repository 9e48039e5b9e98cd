//! Calls that were slow or failed, in words.

use super::headline;
use crate::abi::Role;
use crate::analysis::advice::{self, Reason};
use crate::analysis::diagnosis::Diagnosis;
use crate::analysis::lines::cures;
use crate::analysis::problem::HiddenSync;
use crate::analysis::{places, roots};
use crate::evidence::{CallSpan, CreatedContexts, Loads, Pointer, without_parameters};
use crate::report::model::{Cause, Finding, Severity, What};
use crate::units;

const FREE_SOONER: &str = "Free the memory before its context ends: destructors of static objects run too late. Or leave it, since the context's end frees it.";

pub fn hidden_sync(diagnosis: &Diagnosis, sync: &HiddenSync) -> Finding {
    let HiddenSync { call, through, awaited, victims, .. } = sync;
    let Reason { why, cure, .. } = advice::reason(call, sync.launches_block);
    let moves_data =
        matches!(call.call.role(), Role::Wait | Role::Copy | Role::CopyAsync | Role::Free);
    let cure = through.as_deref().filter(|_| moves_data).and_then(cures::of).unwrap_or(cure);
    let culprit = awaited.as_ref().map(|root| match (root.what, root.rank) {
        (What::Rank, Some(rank)) => format!(
            "It {}waited for rank {rank}, which was late{}.",
            if root.exact { "" } else { "probably " },
            places::at(root.location.as_ref())
        ),
        _ => {
            format!("It waited for {}{}.", roots::subject(root), places::at(root.location.as_ref()))
        }
    });
    let is_for_rank = awaited.as_ref().is_some_and(|root| root.what == What::Rank);
    let is_free = diagnosis.severity == Severity::Info && !is_for_rank;
    let mut finding =
        headline(diagnosis, format!("{} blocked for {}", call.call, units::duration(call.time)))
            .details(culprit)
            .details(is_free.then_some(
                "The GPU stayed busy with the thread's own work, so the wait cost nothing.",
            ))
            .detail(why)
            .details(through.iter().map(|through| format!("It came through {through}.")))
            .details(
                call.ended_ns.is_none().then_some("It had not returned when the program ended."),
            )
            .details((*victims > 0).then(|| {
                format!("It held up {} of other threads.", units::counted(*victims, "call"))
            }))
            .remedy(cure)
            .evidence("blocked_ms", units::to_millis(call.time));
    if let Some(through) = through {
        finding = finding.evidence("through", through.as_str());
    }
    awaited
        .iter()
        .fold(finding, |finding, root| finding.evidence("waited_for", serde_json::json!(root)))
}

pub fn failed_free(diagnosis: &Diagnosis, free: &CallSpan, pointer: &Pointer) -> Finding {
    let by = |earlier: &CallSpan| format!("{} on {}", earlier.call, diagnosis.threads[1].label());
    let (what, detail, remedy) = match (diagnosis.cause, pointer) {
        (Some(Cause::DriverShutDown), _) => {
            ("came after the driver had shut down", "The process was exiting.".into(), FREE_SOONER)
        }
        (_, Pointer::ContextDestroyed(earlier)) => (
            "was given memory of a destroyed context",
            format!("The context was destroyed by {}.", by(earlier)),
            FREE_SOONER,
        ),
        (_, Pointer::Freed(earlier)) => (
            "was given memory that was freed already",
            format!("It was freed by {}.", by(earlier)),
            "Give the memory one owner, and clear the pointer when it is freed.",
        ),
        (_, Pointer::NeverAllocated) => (
            "was given a pointer that was never allocated",
            "No call in this process returned it.".into(),
            "Check that the pointer is initialized, and that it came from CUDA in this process.",
        ),
        (_, Pointer::Inside(start)) => (
            "was given a pointer that was never allocated",
            format!("It points into the allocation that starts at {start:#x}."),
            "Free the pointer that the allocation returned.",
        ),
        (Some(Cause::WrongFunction), Pointer::Live(allocator)) => (
            "was given another kind of memory",
            format!("It came from {allocator}."),
            "Use the free that goes with the allocation.",
        ),
        (_, Pointer::Live(allocator)) => (
            "failed on memory that is still allocated",
            format!("It came from {allocator}."),
            "Check that this thread has a current context, and that any stream is valid.",
        ),
        (_, Pointer::Unknown) => (
            "failed",
            "The pointer's history was not kept, so the cause cannot be told.".into(),
            "Look for a second free, or one after the context's end.",
        ),
    };
    headline(diagnosis, format!("{} {what}", free.call))
        .detail(format!("It returned {} for {:#x}.", free.code, free.object))
        .detail(detail)
        .remedy(remedy)
        .evidence("code", free.code.0)
}

pub fn late(diagnosis: &Diagnosis, call: &CallSpan, name: &str) -> Finding {
    headline(diagnosis, format!("{name} was called after the driver had shut down"))
        .detail(format!("It returned {}, and did nothing. The process was exiting: an object that is made before CUDA starts is destroyed after CUDA ends.", call.code))
        .remedy("Release CUDA's resources before main returns, or never destroy the static object that holds them.")
}

pub fn out_of_memory(
    diagnosis: &Diagnosis,
    call: &CallSpan,
    bytes: u64,
    was_retried: bool,
) -> Finding {
    let size = indicatif::BinaryBytes(bytes);
    let finding = if was_retried {
        headline(diagnosis, format!("an allocator ran out of memory for {size}, and its retry took {}", units::duration(call.time)))
            .detail(format!("{} failed, and then succeeded. To make room, a caching allocator waits for the GPU and frees its cache.", call.call))
            .remedy("Hold less memory, or keep the host from running far ahead: a block that another stream has used cannot be reused until that stream catches up. Against fragmentation in PyTorch, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.")
    } else {
        headline(diagnosis, format!("{} found no room for {size}", call.call))
            .detail(format!("It returned {}.", call.code))
            .remedy("Use a smaller batch, free what is no longer needed, and see with nvidia-smi whether another process holds memory.")
    };
    finding.evidence("bytes", bytes)
}

pub fn forked_child(diagnosis: &Diagnosis, call: &CallSpan) -> Finding {
    headline(diagnosis, format!("{} failed in a forked child", call.call))
        .detail(format!(
            "It returned {}: CUDA cannot be used in a process that was forked after cuInit.",
            call.code
        ))
        .remedy("Start workers with spawn or forkserver, or fork before the first CUDA call.")
}

pub fn context_churn(diagnosis: &Diagnosis, contexts: &CreatedContexts) -> Finding {
    let [creating, destroying] =
        [contexts.creating.total, contexts.destroying].map(units::duration);
    let threads = units::counted(contexts.threads.len() as u64, "thread");
    headline(
        diagnosis,
        format!("{} contexts were created on device {}", contexts.creating.count, contexts.device),
    )
    .detail(format!(
        "On {threads}, creating them took {creating} in all, and destroying them {destroying}."
    ))
    .detail("The driver does this for one thread at a time.")
    .remedy("Share the primary context, or keep a pool of contexts and push one for each task.")
    .evidence("threads", contexts.threads.len())
}

pub fn recompile(diagnosis: &Diagnosis, loads: &Loads) -> Finding {
    let names = Vec::from_iter(loads.kernels.iter().map(|name| without_parameters(name)));
    let what = if let [name] = &names[..] { format!("kernel {name}") } else { "new code".into() };
    let (total, later) = (loads.times.total, loads.times.total.saturating_sub(loads.first));
    headline(diagnosis, format!("{what} was loaded {} times", units::count(loads.times.count)))
        .detail(format!("Compiling and loading took up to {}, and {} of that came after the first time.", units::duration(total), units::duration(later)))
        .details((names.len() > 1).then(|| format!("Among the kernels are {}.", names.join(", "))))
        .remedy("Pass what varies as an argument, and not as a compile-time constant such as `tl.constexpr`. Or pad shapes to a few sizes, and keep each module once it is loaded.")
        .evidence("kernels", names)
        .evidence("after_first_ms", units::to_millis(later))
}
