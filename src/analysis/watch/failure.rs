//! Device errors, CUDA in a forked child, and contexts that are made again and again.

use super::{Draft, threads};
use crate::report::model::{Finding, Kind, ThreadRole};
use crate::units;
use crate::watch::observed::{Act, Log};

/// Two contexts on a device are common: a library's own, beside the runtime's.
const CHURN: u64 = 3;

pub fn device_error(log: &Log, act: &Act) -> Finding {
    Finding::error(Kind::DeviceError, format!("the GPU faulted, and {} returned {}", act.call, act.code()))
        .detail("This is the first call that told of it. The fault lies in work that was queued earlier, and every later call in the context fails too.")
        .remedy("Run with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer to find the kernel. If there is none to blame, look for Xid messages in dmesg.")
        .evidence("code", act.note.code)
        .thread(threads::of(log, act, ThreadRole::Caller))
}

pub fn forked_child(log: &Log, act: &Act) -> Finding {
    Finding::warning(Kind::ForkedChild, format!("{} failed in a forked child", act.call))
        .detail(format!(
            "It returned {}: CUDA cannot be used in a process that was forked after cuInit.",
            act.code()
        ))
        .remedy("Start workers with spawn or forkserver, or fork before the first CUDA call.")
        .thread(threads::of(log, act, ThreadRole::Caller))
}

pub fn context_churn(log: &Log) -> impl Iterator<Item = Draft> {
    log.contexts.iter().filter(|(_, churn)| churn.creating.count >= CHURN).map(
        |(&device, churn)| {
            let [creating, destroying] =
                [churn.creating.total, churn.destroying].map(units::duration);
            let finding = Finding::warning(
                Kind::ContextChurn,
                format!("{} contexts were created on device {device}", churn.creating.count),
            )
            .detail(format!(
                "On {}, creating them took {creating} in all, and destroying them {destroying}.",
                units::counted(churn.threads.len() as u64, "thread")
            ))
            .detail("The driver does this for one thread at a time.")
            .remedy(
                "Share the primary context, or keep a pool of contexts and push one for each task.",
            )
            .evidence("threads", churn.threads.len())
            .thread(threads::of(log, &churn.example, ThreadRole::Caller));
            let mut cost = churn.creating;
            cost.total += churn.destroying;
            Draft::new(finding, log, &churn.example, cost)
        },
    )
}
