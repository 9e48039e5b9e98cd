//! The evidence of several reports as that of one job.
//!
//! No clocks are compared. Each rank stands where its own report last saw it, and the counts of
//! its collectives say whether that fits with the others.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::meetings::MOST_RANKS;
use crate::analysis::words::nccl as words;
use crate::evidence::{Job, Nccl, ProcessState, Run, Snapshot};
use crate::report::model::{Cause, Finding, Kind};

/// The evidence of one report.
pub struct Part {
    pub name: String,
    pub job: Job,
    /// Whether it was saved while its program ran, and was never completed.
    pub is_unfinished: bool,
}

impl Part {
    /// A launcher may have a rank from Slurm. Only a snapshot, or the lack of NCCL, tells it apart.
    fn ranks(&self) -> BTreeSet<u32> {
        let states = self.job.snapshots.iter().flat_map(|it| &it.processes);
        let pictured: HashMap<_, _> = states.map(|it| (it.pid, it.rank)).collect();
        let has_nccl = self.job.processes.iter().any(|it| it.nccl.is_in_use());
        let others = self.job.processes.iter().filter(|it| !pictured.contains_key(&it.pid));
        let others = others.filter(|it| it.nccl.is_in_use() || !has_nccl).map(|it| it.rank);
        others.chain(pictured.values().copied()).flatten().collect()
    }
}

/// The job, and the findings about its gaps. The error says why the parts are not of one job.
pub fn join(mut parts: Vec<Part>) -> Result<(Job, Vec<Finding>), String> {
    check(&parts)?;
    let gaps = gaps(&parts);
    if parts.len() == 1 {
        return Ok((parts.remove(0).job, gaps));
    }
    let is_open = |snapshot: &Snapshot| snapshot.stalls().any(|it| !it.1.has_ended);
    let is_overdue =
        |snapshot: &Snapshot| !snapshot.is_early && (is_open(snapshot) || snapshot.look.is_some());
    let goes_on = parts.iter().flat_map(|part| &part.job.snapshots).any(is_open);
    let (mut job, mut moment) = (Job::default(), Snapshot::default());
    let (mut are_stalls_early, mut is_standstill_early) = (true, true);
    for Part { job: mut own, .. } in parts {
        let finals: HashMap<_, _> =
            own.processes.iter().map(|it| (it.pid, counts(&it.nccl))).collect();
        let is_current = |snapshot: &Snapshot| {
            snapshot
                .processes
                .iter()
                .all(|it| finals.get(&it.pid).is_none_or(|last| *last == counts(&it.nccl)))
        };
        // What goes on comes first. What is over is of use only if it is over on every host.
        let worth = |snapshot: &Snapshot| match snapshot.standstill {
            _ if is_overdue(snapshot) => 5,
            _ if is_open(snapshot) => 4,
            Some(standstill) if !standstill.has_ended => 3,
            _ if snapshot.stalls().next().is_some() => 2 * u8::from(!goes_on && !snapshot.is_early),
            _ => u8::from(!goes_on || is_current(snapshot)),
        };
        let best = (0..own.snapshots.len()).max_by_key(|&index| worth(&own.snapshots[index]));
        let best = best
            .filter(|&index| worth(&own.snapshots[index]) > 0)
            .map(|index| own.snapshots.remove(index))
            .unwrap_or_default();
        // The host's other stalls are explained by its own evidence alone.
        job.snapshots.extend(own.snapshots.into_iter().filter(|snapshot| {
            snapshot.stalls().next().is_some()
                || snapshot.standstill.is_some_and(|standstill| standstill.has_ended)
        }));
        let has_stall = best.stalls().next().is_some() || best.look.is_some();
        if has_stall || best.standstill.is_some() {
            let is_early = if has_stall { &mut are_stalls_early } else { &mut is_standstill_early };
            *is_early &= best.is_early;
        }
        job.run = join_runs(job.run, own.run);
        let pictured: HashSet<_> = best.processes.iter().map(|state| state.pid).collect();
        let others =
            own.processes.iter().filter(|it| it.nccl.is_in_use() && !pictured.contains(&it.pid));
        moment.processes.extend(others.map(|process| process.last_state()).chain(best.processes));
        moment.look = moment.look.or(best.look);
        let standstills = [moment.standstill, best.standstill].into_iter().flatten();
        moment.standstill = standstills.max_by_key(|it| (!it.has_ended, it.is_overdue(), it.time));

        // A wait that its own host took for overdue is so in the whole job.
        if !own.limits.hang.is_zero()
            && (job.limits.hang.is_zero() || own.limits.hang < job.limits.hang)
        {
            job.limits = own.limits;
        }
        job.id = job.id.or(own.id);
        job.processes.extend(own.processes);
        job.unseen.extend(own.unseen);
        job.dumps.extend(own.dumps);
        job.omitted.losses.add(own.omitted.losses);
        job.dropped_processes = job.dropped_processes.saturating_add(own.dropped_processes);
    }
    moment.is_early = is_standstill_early;
    if moment.stalls().next().is_some() || moment.look.is_some() {
        moment.is_early = are_stalls_early;
        // The standstill adds the deadlocks that no stall leads to.
        let is_locked = |state: &&ProcessState| {
            state.threads.iter().any(|it| it.motion.is_some() && it.blocker.is_some())
        };
        let locked = moment.processes.iter().filter(is_locked).cloned().collect();
        let idle = moment.standstill.take().map(|it| Snapshot {
            processes: locked,
            standstill: Some(it),
            is_early: is_standstill_early,
            ..Snapshot::default()
        });
        job.snapshots.extend(idle);
    }
    job.snapshots.push(moment);
    Ok((job, gaps))
}

/// A job has failed if it has on any host.
fn join_runs(one: Option<Run>, other: Option<Run>) -> Option<Run> {
    let mut runs = Vec::from_iter(one.into_iter().chain(other));
    runs.sort_by_key(|run| (run.has_failed(), run.has_ended()));
    let mut worst = runs.pop()?;
    for run in runs {
        worst.was_told_to_end |= run.was_told_to_end;
        worst.gate = worst.gate.or(run.gate);
        let gaps: Vec<_> = run.gaps.into_iter().filter(|gap| !worst.gaps.contains(gap)).collect();
        worst.gaps.extend(gaps);
    }
    Some(worst)
}

fn counts(nccl: &Nccl) -> Vec<(u64, u64, u64)> {
    let transfers = |peers: &std::collections::BTreeMap<_, [u64; 2]>| {
        peers.values().flatten().fold(0, |sum: u64, it| sum.wrapping_add(*it))
    };
    nccl.communicators
        .iter()
        .map(|it| (it.collectives.length, it.splits, transfers(&it.peers)))
        .collect()
}

fn check(parts: &[Part]) -> Result<(), String> {
    let apart = |one: &Part, other: &Part, why: String| {
        Err(format!(
            "{} and {} are not of one job: {why}; give the reports of one run only",
            one.name, other.name
        ))
    };
    let mut named = parts.iter().filter_map(|part| Some((part, part.job.id.as_ref()?)));
    if let Some((first, id)) = named.next()
        && let Some((other, own)) = named.find(|it| it.1 != id)
    {
        return apart(first, other, format!("their job ids are {id} and {own}"));
    }
    let mut owners = HashMap::new();
    for part in parts {
        for rank in part.ranks() {
            if let Some(first) = owners.insert(rank, part) {
                return apart(first, part, format!("both have rank {rank}"));
            }
        }
    }
    // Each rank's first communicator of the whole job is the same one.
    let mut worlds = parts.iter().filter_map(|part| Some((part, world(part)?)));
    let largest = worlds.clone().max_by_key(|it| it.1.0);
    match largest.and_then(|(first, (size, id))| {
        Some((first, worlds.find(|it| it.1.0 == size && it.1.1 != id)?))
    }) {
        Some((first, (other, _))) if !has_id(other, first) && !has_id(first, other) => {
            apart(first, other, "their communicators have different ids".into())
        }
        _ => Ok(()),
    }
}

/// Whether a part knows the other's communicator of the whole job.
fn has_id(part: &Part, other: &Part) -> bool {
    let mut communicators = part.job.processes.iter().flat_map(|it| &it.nccl.communicators);
    communicators.any(|it| world(other).is_some_and(|world| world.1 == it.id))
}

/// The size and id of the first of the largest communicators whose ranks are the launcher's.
fn world(part: &Part) -> Option<(u32, u64)> {
    let own = part.job.processes.iter().flat_map(|process| {
        process.nccl.communicators.iter().filter(|it| process.rank == Some(it.rank) && it.size > 1)
    });
    own.rev().max_by_key(|it| it.size).map(|it| (it.size, it.id))
}

fn gaps(parts: &[Part]) -> Vec<Finding> {
    let seen: BTreeSet<_> = parts.iter().flat_map(Part::ranks).collect();
    let size = parts.iter().filter_map(world).map(|it| it.0).chain(seen.last().copied()).max();
    let absent: Vec<_> =
        (0..size.unwrap_or(0).min(MOST_RANKS)).filter(|rank| !seen.contains(rank)).collect();
    let missing = (!absent.is_empty()).then(|| {
        Finding::error(
            Kind::Incomplete,
            format!("there is no report of {}", words::ranks(absent.iter().copied())),
        )
        .detail("A host that has failed saves no report, so that may itself be the cause.")
        .remedy("Give explain the reports of all hosts, and check the host that has none.")
        .evidence("count", absent.len())
        .cause(Cause::MissingReport)
    });
    let unfinished: Vec<_> = parts.iter().filter(|part| part.is_unfinished).collect();
    let stale = unfinished.first().map(|first| {
        let ranks: Vec<_> = unfinished.iter().flat_map(|part| part.ranks()).collect();
        let whose = if ranks.is_empty() { first.name.clone() } else { words::ranks(ranks) };
        Finding::error(Kind::Incomplete, format!("the report of {whose} may be stale"))
            .detail(format!(
                "{} was saved while its program ran, and was not completed.",
                first.name
            ))
            .remedy("If the job has ended, its watch was killed or its host failed.")
            .cause(Cause::StaleReport)
    });
    missing.into_iter().chain(stale).collect()
}
