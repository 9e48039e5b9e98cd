//! What the ranks of a job show when they are taken together, whether or not anything waits.

pub mod join;
pub mod meetings;
pub mod mismatch;
pub mod words;

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::places;
use crate::evidence::{Ending, Job, Lane, Process, Stacks};
use crate::report::model::{Cause, Finding, Kind, Root, What, process_name};
use crate::units;
use meetings::Member;

/// As much of a process as a finding about its rank needs.
pub struct Rank<'a> {
    pub pid: u32,
    pub rank: Option<u32>,
    pub stacks: &'a Stacks,
}

/// The findings that the stalls have not made already.
pub fn findings(job: &Job, known: &[Finding]) -> Vec<Finding> {
    let is_known = |kind, id: u64| {
        known.iter().any(|it| {
            it.kind == kind && it.evidence.get("communicator").is_some_and(|it| *it == id)
        })
    };
    let rank_of = |index: usize| {
        let Process { pid, rank, stacks, .. } = &job.processes[index];
        Rank { pid: *pid, rank: *rank, stacks }
    };
    let members = meetings::members(job.processes.iter().map(|it| &it.nccl.communicators[..]));
    let (mut findings, mut roots) = (Vec::new(), BTreeSet::new());
    let has_missing_rank = known.iter().any(|it| {
        it.kind == Kind::RankMissing && it.evidence.get("ended").is_none_or(|it| *it == false)
    });
    for (id, members) in BTreeMap::from_iter(members) {
        let mismatch =
            (!is_known(Kind::CollectiveMismatch, id)).then(|| mismatch::first(&members)).flatten();
        let deserter = (!has_missing_rank).then(|| deserter(job, &members)).flatten();
        // One line can go wrong in many communicators, and one rank can be missed in them.
        let is_new = |it: &Finding| {
            roots.insert((
                it.kind,
                it.location().map(|it| it.key()),
                it.root.as_ref().map(|it| it.rank),
            ))
        };
        findings.extend(
            mismatch.map(|it| it.finding(rank_of)).into_iter().chain(deserter).filter(is_new),
        );
    }
    findings.extend(unseen(job).into_iter().chain(too_many(job)));
    findings
}

/// A rank that ended of itself, and left the others in a collective until they too were ended.
fn deserter(job: &Job, members: &BTreeMap<u32, Member>) -> Option<Finding> {
    let process = |member: &Member| &job.processes[member.process];
    let length = |member: &Member| member.communicator.collectives.length;
    let gone =
        members.values().filter(|it| process(it).nccl.ended_first).min_by_key(|it| length(it))?;
    let position = length(gone);
    let waiters = members
        .values()
        .filter(|it| length(it) > position && process(it).ending != Ending::Exited(0));
    let waiters: Vec<_> = waiters.collect();
    let (terms, stack) = waiters.first()?.communicator.collectives.get(position)?;
    let number = |member: &Member| process(member).rank.unwrap_or(member.communicator.rank);
    let at = places::at(process(waiters[0]).stacks.location(stack));
    let message = format!(
        "rank {} {} before the {}{at}",
        number(gone),
        words::fate(process(gone).ending),
        words::noun(terms.call)
    );
    let finding = Finding::error(Kind::RankMissing, message)
        .detail(format!(
            "It is {}, and {} had entered it.",
            words::numbered(Lane::Collective, position, gone.communicator.size),
            words::ranks(waiters.iter().map(|it| number(it)))
        ))
        .remedy("Look at that rank's own output for why it ended.")
        .cause(Cause::RankEnded)
        .evidence("communicator", gone.communicator.id)
        .evidence("position", position);
    Some(finding.root(Root {
        name: Some(words::fate(process(gone).ending)),
        ..Root::new(What::Rank, process(gone).pid, Some(number(gone)))
    }))
}

fn too_many(job: &Job) -> Option<Finding> {
    let first = job.processes.iter().find(|process| process.nccl.is_partial)?;
    let (name, count) = (process_name(first.pid, first.rank), first.nccl.communicators.len());
    let message = format!("{name} has made more than {} communicators", units::count(count as u64));
    let finding = Finding::warning(Kind::Incomplete, message)
        .detail("The collectives of the later ones were not compared, but a hang still shows where each rank is.")
        .remedy("Make each communicator once, and use it again.");
    Some(finding.cause(Cause::RecordFull))
}

fn unseen(job: &Job) -> Option<Finding> {
    let first = job.processes.iter().find(|process| process.nccl.is_unseen)?;
    let message =
        format!("the NCCL calls of {} could not be seen", process_name(first.pid, first.rank));
    let finding = Finding::warning(Kind::Incomplete, message)
        .detail("It has NCCL's kernels, so NCCL is probably linked statically. Its collectives were not compared, but a hang still shows where each rank is.")
        .remedy("Link NCCL as a shared library. For PyTorch, use a wheel, or build with USE_SYSTEM_NCCL=1.");
    Some(finding.cause(Cause::UnseenNccl))
}
