//! What GPU core dumps add to the findings that marks gave, and the findings that only they give.

mod fault;
mod narrow;
mod running;
mod words;

use super::draft::Draft;
use crate::evidence::{Dump, Job, Times};
use crate::report::model::{Cause, Finding, Kind, process_name};

pub fn apply(job: &Job, drafts: impl Iterator<Item = Draft>) -> impl Iterator<Item = Draft> {
    let mut drafts: Vec<_> = drafts.collect();
    for dump in &job.dumps {
        if let Some(gap) = &dump.gap {
            drafts.push(draft(unreadable(dump, gap), dump));
        } else if dump.kernels.iter().any(|kernel| kernel.fault.is_some()) {
            // A fault is the cause of whatever else went wrong, so it comes first.
            let is_from_marks = |draft: &mut Draft| {
                draft.finding.kind == Kind::DeviceError
                    && dump.pid != 0
                    && draft.pids.contains(&dump.pid)
            };
            let from_marks = drafts.extract_if(.., is_from_marks).next().map(|draft| draft.finding);
            let place = drafts.iter().take_while(|it| it.finding.kind == Kind::DeviceError).count();
            drafts.insert(place, draft(fault::finding(job, dump, from_marks), dump));
        } else if dump.was_requested {
            drafts.iter_mut().for_each(|draft| running::refine(draft, dump));
        } else {
            drafts.push(draft(running::finding(dump), dump));
        }
    }
    drafts.into_iter().map(|draft| doubt_launch(draft, job))
}

/// A dump settles the kernel, but the line that launched it is only as certain as the record.
fn doubt_launch(mut draft: Draft, job: &Job) -> Draft {
    let has_dump = draft.finding.evidence.contains_key("dump");
    if let Some(root) = draft.finding.root.as_mut().filter(|root| has_dump && root.exact)
        && root.location.is_some()
        && narrow::has_gap(job, root.pid)
    {
        root.exact = false;
        draft.finding = draft.finding.detail(
            "Some launches were not recorded, so the kernel may have been launched from another line.",
        );
    }
    draft
}

fn draft(finding: Finding, dump: &Dump) -> Draft {
    let site = finding.root.as_ref().and_then(|root| root.location.clone().or(root.source.clone()));
    let finding = finding.evidence("dump", dump.file.as_str());
    let mut draft = Draft::new(finding, dump.pid, site.as_ref(), Times::once(Default::default()));
    draft.pids.remove(&0);
    draft
}

fn unreadable(dump: &Dump, gap: &str) -> Finding {
    let process = process_name(dump.pid, dump.rank);
    if dump.is_missing {
        return Finding::warning(Kind::Incomplete, format!("{process} left no GPU dump"))
            .detail(format!("There is none because {gap}."))
            .detail("What is said of its kernels rests on its launches alone.")
            .cause(Cause::Unreadable);
    }
    let message = format!("the GPU dump of {process} could not be read");
    // Unless it was asked for, a dump means that a kernel faulted.
    let finding = match dump.was_requested {
        true => Finding::warning(Kind::Incomplete, message),
        false => Finding::error(Kind::Incomplete, message),
    };
    finding
        .detail(format!("{}: {gap}.", dump.file))
        .remedy("Check that its folder has room, and that nothing else kills the process first.")
        .cause(Cause::Unreadable)
}
