//! The totals and the timeline of a watched program.

use std::collections::BTreeMap;

use super::threads;
use crate::abi::{Call, clock};
use crate::report::model::{
    CallSite, CallTime, Dropped, Frame, Span, WatchMeasurements, WatchedProcess,
};
use crate::units;
use crate::watch::observed::{Act, Fate, Incident, Log, Times};

const MOST_SITES: usize = 50;

/// With nothing yet about how the program ended, and no timeline.
pub fn of(logs: &[&Log], dropped_processes: u64, has_ended: bool) -> WatchMeasurements {
    let (mut calls, mut sites) = (BTreeMap::<_, Times>::new(), BTreeMap::<_, Times>::new());
    for log in logs {
        log.times.iter().for_each(|(&call, &times)| calls.entry(call).or_default().add(times));
        let slow = log
            .incidents
            .iter()
            .filter(|it| matches!(it.incident, Incident::Slow { .. } | Incident::HeldUp));
        slow.for_each(|it| {
            sites.entry((it.act.call, it.act.location())).or_default().add(it.times)
        });
    }
    let callbacks = calls.remove(&None).map(|times| call_time("host callbacks", times));
    let mut calls: Vec<_> = calls
        .into_iter()
        .filter_map(|(call, times)| Some(call_time(call?.name(), times)))
        .collect();
    calls.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms));
    let site = |((call, location), times): ((Call, Option<&Frame>), _)| CallSite {
        time: call_time(call.name(), times),
        location: location.cloned(),
    };
    let mut sites: Vec<_> = sites.into_iter().map(site).collect();
    sites.sort_by(|a, b| b.time.total_ms.total_cmp(&a.time.total_ms));
    sites.truncate(MOST_SITES);

    let mut processes: Vec<_> = logs.iter().map(|log| process(log)).collect();
    processes.sort_by_key(|process| (process.rank, process.pid));
    let over = logs.iter().filter(|log| has_ended || log.fate != Fate::Running);
    WatchMeasurements {
        exit_code: None,
        killed_on_hang: false,
        calls,
        callbacks,
        sites,
        processes,
        unfinished: over
            .flat_map(|log| log.unfinished.iter().map(|wait| threads::waiting(log, wait)))
            .collect(),
        dropped: Dropped {
            details: logs.iter().map(|log| log.dropped_notes + log.dropped_details).sum(),
            calls: logs.iter().map(|log| log.dropped_calls).sum(),
            processes: dropped_processes,
        },
        timeline: Vec::new(),
    }
}

fn call_time(call: &str, times: Times) -> CallTime {
    let [total_ms, max_ms] = [times.total, times.longest].map(units::to_millis);
    CallTime { call: call.into(), count: times.count, total_ms, max_ms }
}

fn process(log: &Log) -> WatchedProcess {
    WatchedProcess {
        pid: log.pid,
        rank: log.rank,
        command: log.command.clone(),
        calls: log
            .times
            .iter()
            .filter(|(call, _)| call.is_some())
            .map(|(_, times)| times.count)
            .sum(),
        running: log.fate == Fate::Running,
    }
}

pub fn timeline(log: &Log, started_ns: u64) -> Vec<Span> {
    let unfinished = log.unfinished.iter().map(|wait| &wait.act);
    // A call can be both slow and recent. The later one here has its stack, and is kept.
    let acts: BTreeMap<_, _> = log
        .last_calls
        .iter()
        .chain(unfinished)
        .chain(&log.slow_calls)
        .map(|act| (act.id(), act))
        .collect();
    let span = |act: &Act| Span {
        name: threads::name_of(&act.note).into(),
        pid: log.pid,
        tid: act.note.tid,
        thread: act.thread_name.clone(),
        start_us: units::to_micros(clock::between(started_ns, act.note.began_ns)),
        duration_us: units::to_micros(act.time),
        result: act.has_returned().then(|| act.code().name_or_number()),
        location: act.location().map(ToString::to_string),
    };
    acts.into_values().map(span).collect()
}
