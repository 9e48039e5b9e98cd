//! The fault in a dump. The driver aborts the process, so often no call has returned the error.

use super::{narrow, words};
use crate::analysis::incidents::fault::running_launches;
use crate::evidence::{Dump, DumpedKernel, Job, KernelFault, ProcessState};
use crate::report::model::{Finding, Kind, Root};

/// `from_marks` is the finding of the call that returned the error, if one did.
pub fn finding(job: &Job, dump: &Dump, from_marks: Option<Finding>) -> Finding {
    let faulted: Vec<_> = dump.kernels.iter().filter(|kernel| kernel.fault.is_some()).collect();
    let first = faulted.iter().find(|kernel| kernel.name.is_some()).unwrap_or(&faulted[0]);
    let fault = first.fault.as_ref().expect("only kernels with a fault are listed");
    // Warps that have ended show the same fault once more, with no grid.
    let is_known = |kernel: &&DumpedKernel| {
        kernel.grid.is_some()
            || (kernel.name.is_some()
                && !faulted.iter().any(|it| it.grid.is_some() && it.name == kernel.name))
    };
    let guilty: Vec<_> = faulted.iter().copied().filter(is_known).collect();
    let is_certain = fault.is_precise && !guilty.is_empty();

    let recorded = match &from_marks {
        Some(finding) => finding.root.as_deref().filter(|root| root.what.runs()).cloned(),
        None => last_launches(job, dump),
    };
    let matches = narrow::matches(recorded.as_ref(), &guilty);
    let root = match &recorded {
        _ if is_certain => narrow::root(dump, &matches, &guilty),
        // The kernel that faulted may be gone, and those that are left be innocent.
        Some(recorded) => Root { source: narrow::root_of(dump, first).source, ..recorded.clone() },
        None => Root {
            name: None,
            exact: false,
            candidates: (dump.kernels.iter().filter(|kernel| kernel.grid.is_some()))
                .map(|kernel| Root { exact: false, ..narrow::root_of(dump, kernel) })
                .collect(),
            grid: None,
            block: None,
            ..narrow::root_of(dump, first)
        },
    };

    let exception =
        fault.exception_name().map_or(format!("exception {}", fault.exception), str::to_owned);
    let subject = match (is_certain, &recorded) {
        (true, _) => words::subject(&root),
        (false, Some(_)) => crate::analysis::roots::subject(&root),
        (false, None) => "a kernel".into(),
    };
    let mut finding =
        Finding::error(Kind::DeviceError, format!("{subject} faulted with {exception}"));
    if is_certain {
        finding = words::graph(finding, &matches);
    } else {
        finding = finding.detail("The dump does not tie the exception to a kernel, and the guilty one may have left the GPU.");
    }
    finding = struck(finding, fault);
    if let Some(earlier) = from_marks {
        finding.evidence.extend(earlier.evidence);
        (finding.call, finding.threads) = (earlier.call, earlier.threads);
        finding.chain.extend(earlier.chain.into_iter().take(1));
    }
    let advice = match fault.exception {
        KernelFault::ASSERT => {
            "The assertion's message is on standard error. Check the inputs of that launch, such as its indices."
        }
        _ if is_certain => {
            "Check the arguments of that launch, and the indices that the kernel works out from them."
        }
        _ => "compute-sanitizer finds the faulting access.",
    };
    finding
        .remedy(words::remedy(advice, &root, dump))
        .evidence("exception", fault.exception)
        .root(root)
}

fn struck(mut finding: Finding, fault: &KernelFault) -> Finding {
    if let Some(place) = words::place(&fault.frames) {
        finding = finding.detail(format!("The faulting instruction is at {place}."));
    }
    let Some(thread) = fault.thread.filter(|_| fault.is_precise) else { return finding };
    let (blocks, thread) = (words::blocks(&fault.blocks), words::index(thread));
    finding
        .detail(format!(
            "It struck in {blocks}. In the first, it struck the warp of thread {thread}."
        ))
        .evidence("blocks", fault.blocks.count)
}

/// The launches that may have been running when the process ended.
fn last_launches(job: &Job, dump: &Dump) -> Option<Root> {
    let process = job.processes.iter().rfind(|it| it.pid == dump.pid && it.last_work.is_some())?;
    let state = ProcessState {
        pid: process.pid,
        rank: process.rank,
        work: process.last_work.clone()?,
        stacks: process.stacks.clone(),
        ..ProcessState::default()
    };
    running_launches(&state, job.limits, |_, _| true)
}
