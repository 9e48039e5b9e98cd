//! The kernels that a dump with no fault shows running.

use super::{narrow, words};
use crate::analysis::draft::Draft;
use crate::analysis::roots;
use crate::evidence::{Dump, DumpedKernel, without_parameters};
use crate::report::model::{Cause, Finding, Kind, Link, Root, What};

const ADVICE: &str =
    "Look there for a loop or barrier that cannot end, or for something that the kernel waits for.";

/// Narrows the root of a hang down to what the dump shows running.
pub fn refine(draft: &mut Draft, dump: &Dump) {
    let is_open = draft.finding.evidence.get("ended").is_some_and(|ended| ended == false);
    let is_own = |root: &&Root| is_open && root.pid == dump.pid && root.what.runs();
    let Some(recorded) = draft.finding.root.as_deref().filter(is_own).cloned() else { return };
    let kernels: Vec<_> = dump.kernels.iter().collect();
    let matches = narrow::matches(Some(&recorded), &kernels);
    let mut finding = draft.finding.clone().evidence("dump", dump.file.as_str());
    let Some(first) = matches.first() else {
        if recorded.what != What::Copy {
            finding =
                finding.detail(instead(&kernels)).root(Root { exact: false, ..recorded.clone() });
        }
        draft.finding = finding;
        return;
    };

    let root = narrow::root(dump, &matches, &kernels);
    let subject = words::subject(&root);
    finding = words::graph(finding, &matches);
    if matches.iter().all(|it| std::ptr::eq(it.kernel, first.kernel)) {
        finding = words::threads(finding, first.kernel);
    }
    if let Some(rest) = finding.message.strip_prefix(&roots::subject(&recorded)) {
        finding.message = format!("{subject}{rest}");
        finding.remedy = words::remedy(ADVICE, &root, dump);
    }
    if !recorded.exact {
        finding.chain.push(Link {
            what: What::Kernel,
            name: root.name.clone(),
            location: root.location.clone(),
            pid: root.pid,
            rank: root.rank,
            text: format!("where the dump shows {subject} running"),
            inferred: false,
        });
    }
    draft.site = root.location.clone().or(draft.site.take());
    draft.finding = finding.root(root);
}

fn instead(kernels: &[&DumpedKernel]) -> String {
    let name = |kernel: &&DumpedKernel| {
        kernel.name.as_deref().map_or("a kernel".into(), without_parameters)
    };
    match kernels.iter().map(name).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "But the dump shows no kernel running.".into(),
        names => format!(
            "But the dump shows only other work running, which may be what holds it up: {names}."
        ),
    }
}

/// A dump shows one moment, so by itself it cannot say that a kernel is stuck.
pub fn finding(dump: &Dump) -> Finding {
    let kernels: Vec<_> = dump.kernels.iter().collect();
    if kernels.is_empty() {
        return Finding::error(Kind::Incomplete, "the dump shows no fault and no running kernel")
            .remedy("If the program hung, it waited for something else. Run it under `gpu-streamdiag watch`.")
            .cause(Cause::Inconclusive);
    }
    let root = narrow::root(dump, &[], &kernels);
    let subject = match &root.name {
        None if kernels.len() > 1 => {
            format!("{} kernels were", kernels.len() as u64 + dump.omitted_kernels)
        }
        _ => format!("{} was", words::subject(&root)),
    };
    let mut finding =
        Finding::warning(Kind::LongWait, format!("{subject} running when the dump was taken"))
            .detail("Nothing had faulted.");
    if let [only] = kernels[..] {
        finding = words::threads(finding, only);
    }
    let advice = "If the program hung, look there for a loop or barrier that cannot end.";
    finding.remedy(words::remedy(advice, &root, dump)).root(root)
}
