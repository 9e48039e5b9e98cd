//! From what was seen of a watched program to findings.

pub mod blocking;
mod capture;
mod failure;
mod free;
pub mod measurements;
pub mod standstill;
pub mod threads;

use std::collections::BTreeSet;

use crate::report::model::{Dropped, Finding, Frame, Kind, Severity};
use crate::units;
use crate::watch::Limits;
use crate::watch::observed::{Act, Incident, Log, Repeated, Times};

/// A finding that several ranks share shows this many of their threads.
const MOST_THREADS: usize = 64;

/// A finding of one process, before those from the same call site are joined.
pub struct Draft {
    pub finding: Finding,
    pub site: Option<Frame>,
    times: Times,
    pids: BTreeSet<u32>,
}

impl Draft {
    /// The message gains the place of `act`.
    fn new(mut finding: Finding, log: &Log, act: &Act, times: Times) -> Self {
        let site = act.location().cloned();
        let telling = site.iter().filter(|site| site.is_telling());
        finding.message.extend(telling.map(|site| format!(" at {}", site.short())));
        Self { finding: finding.call(act.call), site, times, pids: [log.pid].into() }
    }

    fn is_like(&self, other: &Self) -> bool {
        let key = |Self { finding, site, .. }: &Self| {
            let cause = finding.evidence.get("cause").cloned();
            // Two builds of one line differ in their addresses.
            let site = site.clone().map(|site| Frame {
                address: site.address.filter(|_| site.line.is_none()),
                ..site
            });
            (finding.kind, finding.severity, finding.call.clone(), cause, site)
        };
        self.site.is_some() && key(self) == key(other)
    }

    fn absorb(&mut self, mut other: Self) {
        if other.times.longest > self.times.longest {
            std::mem::swap(self, &mut other);
        }
        // Each rank that stands still has its own story to tell.
        let stands_still =
            matches!(self.finding.kind, Kind::Hang | Kind::Deadlock | Kind::LongWait);
        if stands_still
            && self.pids.is_disjoint(&other.pids)
            && self.finding.threads.len() < MOST_THREADS
        {
            self.finding.threads.extend(other.finding.threads);
        }
        self.times.add(other.times);
        self.pids.extend(other.pids);
    }

    fn finish(self) -> Finding {
        let Self { mut finding, times, pids, .. } = self;
        if times.count > 1 && finding.kind != Kind::ContextChurn {
            let processes = if pids.len() > 1 {
                format!(" in {} processes", pids.len())
            } else {
                String::new()
            };
            let total = match finding.kind {
                Kind::HiddenSync => format!(", for {} in all", units::duration(times.total)),
                _ => String::new(),
            };
            finding = finding.detail(format!(
                "It happened {} times{processes}{total}.",
                units::count(times.count)
            ));
        }
        finding
            .evidence("count", times.count)
            .evidence("total_ms", units::to_millis(times.total))
            .evidence("pids", Vec::from_iter(pids))
    }
}

pub fn findings<'a>(
    logs: impl Iterator<Item = &'a Log>,
    limits: Limits,
    launches_block: bool,
) -> Vec<Finding> {
    let mut drafts: Vec<Draft> = Vec::new();
    for log in logs {
        let standstills = standstill::drafts(log).into_iter().map(|(_, draft)| draft);
        let mut incidents = Vec::from_iter(&log.incidents);
        incidents.sort_by_key(|repeated| repeated.act.note.began_ns);
        let incidents = incidents.into_iter().filter_map(|repeated| {
            let finding = incident(log, repeated, limits, launches_block)?;
            Some(Draft::new(finding, log, &repeated.act, repeated.times))
        });
        for draft in standstills.chain(incidents).chain(failure::context_churn(log)) {
            match drafts.iter_mut().find(|known| known.is_like(&draft)) {
                Some(known) => known.absorb(draft),
                None => drafts.push(draft),
            }
        }
    }
    // Errors stay in the order in which they came, since the first is often the cause of the rest.
    drafts.sort_by_key(|draft| {
        (draft.finding.severity != Severity::Error).then_some(std::cmp::Reverse(draft.times.total))
    });
    drafts.into_iter().map(Draft::finish).collect()
}

fn incident(
    log: &Log,
    Repeated { incident, act, .. }: &Repeated,
    limits: Limits,
    launches_block: bool,
) -> Option<Finding> {
    match incident {
        Incident::Slow { victims } => {
            blocking::hidden_sync(log, act, victims, limits, launches_block)
        }
        Incident::HeldUp => None,
        Incident::FailedFree(pointer) => Some(free::finding(log, act, pointer)),
        Incident::Refused(capture) => Some(capture::refused(log, act, capture.as_deref())),
        Incident::BrokenCapture(capture) => Some(capture::broken(log, act, capture)),
        Incident::ForkedChild => Some(failure::forked_child(log, act)),
        Incident::DeviceError => Some(failure::device_error(log, act)),
    }
}

/// `bar` is what, if anything, is known to keep the shim out of the program.
pub fn nothing_seen(bar: Option<&str>) -> Finding {
    let why = match bar {
        Some(bar) => format!("The program is {bar}, so nothing can be preloaded into it."),
        None => "The program may have ended before its first call, or found no driver. Or CUDA is \
            called where watch cannot follow: in a container, on another host, as another user, \
            or after LD_PRELOAD has been cleared."
            .into(),
    };
    Finding::setup("no-cuda-calls", "no CUDA call was seen, so nothing was checked")
        .detail(why)
        .remedy("Put watch directly before the program that calls CUDA: after srun, mpirun, sudo or docker run.")
}

pub fn incomplete(dropped: &Dropped) -> Option<Finding> {
    let Dropped { details, calls, processes } = *dropped;
    (details > 0 || calls > 0 || processes > 0).then(|| {
        Finding::warning(Kind::Incomplete, "the record was full, so some findings may be missing")
            .detail(format!("Dropped: the details of {details} calls, {calls} whole calls and {processes} processes."))
            .remedy("Raise --threshold if it is very low, and leave watch a processor to run on.")
    })
}

pub fn left_behind(pid: u32) -> Finding {
    Finding::warning(Kind::Hang, format!("process {pid} was killed, but has not ended"))
        .remedy("It is still inside the kernel, or belongs to another user. If it stays, the GPU may need a reset.")
        .evidence("pid", pid)
}
