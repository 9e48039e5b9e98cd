//! The collectives that could not be compared. A gate on mismatches does not pass without them.

use crate::analysis::gaps::gap_severity;
use crate::evidence::{Job, Nccl, Process};
use crate::report::model::{Cause, Finding, Kind, name_of, process_name};
use crate::units;

pub fn findings(job: &Job) -> impl Iterator<Item = Finding> {
    let gate = job.run.as_ref().and_then(|run| run.gate.as_ref());
    let severity = gap_severity(
        gate.is_some_and(|gate| gate.fail_on.contains(&name_of(Kind::CollectiveMismatch))),
    );
    let first =
        |has_gap: fn(&Nccl) -> bool| job.processes.iter().find(|process| has_gap(&process.nccl));
    let gaps = [
        first(|nccl| nccl.is_unseen && !nccl.is_in_use()).map(static_nccl),
        first(|nccl| nccl.is_unseen && nccl.is_in_use()).map(unknown_call),
        first(|nccl| nccl.is_partial).map(too_many),
        first(|nccl| !nccl.is_unseen && has_miscount(nccl)).map(miscounted),
    ];
    gaps.into_iter().flatten().map(move |finding| Finding { severity, ..finding })
}

/// A rank that is alone in a communicator can disagree with nobody.
fn has_miscount(nccl: &Nccl) -> bool {
    nccl.communicators
        .iter()
        .any(|communicator| communicator.is_miscounted && communicator.size > 1)
}

fn name(process: &Process) -> String {
    process_name(process.pid, process.rank)
}

fn static_nccl(process: &Process) -> Finding {
    Finding::warning(Kind::Incomplete, format!("the NCCL calls of {} could not be seen", name(process)))
        .detail("It has NCCL's kernels, so NCCL is probably linked statically. Its collectives were not compared, but a hang still shows where each rank is.")
        .remedy("Link NCCL as a shared library. For PyTorch, use a wheel, or build with USE_SYSTEM_NCCL=1.")
        .cause(Cause::UnseenNccl)
}

fn unknown_call(process: &Process) -> Finding {
    Finding::warning(Kind::Incomplete, format!("some NCCL calls of {} could not be seen", name(process)))
        .detail("It launched a kernel of NCCL that no counted call explains, or used a communicator whose creation was not seen. Those collectives were not compared, but a hang still shows where each rank is.")
        .remedy("Look for a second copy of NCCL in the process. If NCCL is newer than gpu-streamdiag, a later release may know the call.")
        .cause(Cause::UnseenNccl)
}

fn too_many(process: &Process) -> Finding {
    let count = units::count(process.nccl.communicators.len() as u64);
    Finding::warning(Kind::Incomplete, format!("{} has made more than {count} communicators", name(process)))
        .detail("The oldest destroyed ones were dropped to make room, and new ones were left out while none was destroyed. Their collectives were not compared.")
        .remedy("Make each communicator once, and use it again.")
        .cause(Cause::RecordFull)
}

fn miscounted(process: &Process) -> Finding {
    Finding::warning(Kind::Incomplete, format!("some collectives of {} could not be compared", name(process)))
        .detail("The counts of a communicator are uncertain: one of its calls failed, the record was full, or NCCL_COMM_ID gave it the same id as others.")
        .remedy("Look for an error of NCCL in the program's output. If NCCL_COMM_ID is set, run without it.")
        .cause(Cause::Miscounted)
}
