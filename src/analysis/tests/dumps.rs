//! A dump beside the record of a hang.

use super::*;
use crate::evidence::{Dump, DumpedKernel};

/// The finding when a dump of process `pid` shows these kernels running.
fn with_dump(state: &ProcessState, pid: u32, running: &[&str]) -> Finding {
    let kernel = |&name: &&str| DumpedKernel { name: Some(name.into()), ..Default::default() };
    let kernels = running.iter().map(kernel).collect();
    let job = Job {
        limits: LIMITS,
        snapshots: vec![Snapshot { processes: vec![state.clone()], ..Default::default() }],
        dumps: vec![Dump { pid, was_requested: true, kernels, ..Default::default() }],
        ..Default::default()
    };
    crate::analysis::findings(&job).remove(0)
}

#[test]
fn a_dump_narrows_a_window_only_as_far_as_the_evidence_goes() {
    let mut job = Builder::new(1);
    job.launch(1, "prepare");
    job.launch(1, "spin");
    let last = job.launch(1, "tidy");
    job.launch(2, "bystander");
    job.call(1, Call::StreamSynchronize, Some(last));

    let root = with_dump(&job.0, 1, &["bystander", "spin"]).root.unwrap();
    assert_eq!((root.name.as_deref(), root.exact), (Some("spin"), true));
    assert_eq!(root.location.unwrap().line, Some(2));
    assert_eq!(blamed(&with_dump(&job.0, 1, &["spin", "tidy"])), "spin?tidy?");
    assert_eq!(blamed(&with_dump(&job.0, 2, &["spin"])), "prepare?spin?tidy?");

    job.0.work.has_untracked = true;
    let root = with_dump(&job.0, 1, &["spin"]).root.unwrap();
    assert_eq!((root.name.as_deref(), root.exact), (Some("spin"), false));
}
