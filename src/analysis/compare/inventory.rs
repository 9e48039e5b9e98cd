//! The nodes of a fleet whose driver version, number of GPUs or memory size is not the usual one.

use std::collections::{BTreeMap, BTreeSet};

use indicatif::BinaryBytes;

use super::first_few;
use super::profile::Profile;
use crate::report::model::{Cause, Finding, Kind};
use crate::units;

/// The evidence has them all.
const MOST_NAMED: usize = 10;
/// Drivers differ a little in how much memory they keep for themselves.
const MEMORY_TOLERANCE: f64 = 0.02;

/// The hosts that have each value.
type Hosts<'a, T> = BTreeMap<T, BTreeSet<&'a str>>;
/// Nodes are compared only with those that have the same GPU model, and are as real as they are.
type Peers<'a> = (&'a str, bool);

pub fn findings(profiles: &[Profile]) -> Vec<Finding> {
    let mut drivers: BTreeMap<Peers, Hosts<&str>> = BTreeMap::new();
    let mut counts: BTreeMap<(Peers, &str), Hosts<u64>> = BTreeMap::new();
    let mut sizes: BTreeMap<Peers, Hosts<u64>> = BTreeMap::new();
    for Profile { source, gpus, selection, memory_bytes, .. } in profiles {
        let models = gpus.iter().filter_map(|part| Some(part.gpu.as_ref()?.name.as_str()));
        let mut models = models.map(|model| (model, source.simulated)).peekable();
        let (Some(&peers), host) = (models.peek(), source.host.as_str()) else { continue };
        if let Some(version) = &source.driver_version {
            drivers.entry(peers).or_default().entry(version).or_default().insert(host);
        }
        // A run on chosen GPUs does not say how many the node has.
        if selection.get("device").is_some_and(|chosen| chosen == "all") {
            let hosts = counts.entry((peers, &source.command)).or_default();
            hosts.entry(gpus.len() as u64).or_default().insert(host);
        }
        for (peers, &bytes) in models.zip(memory_bytes) {
            sizes.entry(peers).or_default().entry(bytes).or_default().insert(host);
        }
    }

    let mut findings = Vec::new();
    for (odd, usual) in counts.values().flat_map(unusual) {
        let finding = finding(odd, usual, |&count| units::counted(count, "GPU"));
        findings.push(finding.cause(Cause::GpuCount).remedy(
            "Compare nvidia-smi -L with lspci there. With check --expect-gpus, such a node fails.",
        ));
    }
    for (odd, usual) in sizes.values().flat_map(unusual) {
        if odd.0.abs_diff(*usual.0) as f64 > MEMORY_TOLERANCE * *usual.0 as f64 {
            let finding =
                finding(odd, usual, |&bytes| format!("a GPU with {}", BinaryBytes(bytes)));
            findings.push(
                finding
                    .cause(Cause::MemorySize)
                    .remedy("Compare the ECC mode and the board's part number with nvidia-smi -q."),
            );
        }
    }
    for (odd, usual) in drivers.values().flat_map(unusual) {
        let finding = finding(odd, usual, |version| format!("driver {version}"));
        findings.push(finding.cause(Cause::DriverVersion).remedy("Install one driver on all."));
    }
    first_few(findings.into_iter(), "unlike set-up")
}

type Camp<'a, T> = (&'a T, &'a BTreeSet<&'a str>);

/// Each value but the commonest, beside the commonest.
fn unusual<'a, T: Ord>(hosts: &'a Hosts<T>) -> impl Iterator<Item = (Camp<'a, T>, Camp<'a, T>)> {
    let usual = hosts.iter().max_by_key(|(_, hosts)| hosts.len());
    hosts.iter().filter_map(move |odd| Some((odd, usual.filter(|usual| usual.0 != odd.0)?)))
}

fn finding<T>(odd: Camp<T>, usual: Camp<T>, shown: impl Fn(&T) -> String) -> Finding {
    let (hosts, has, others) = (Vec::from_iter(odd.1.iter().copied()), shown(odd.0), usual.1.len());
    let verb = |count| if count == 1 { "has" } else { "have" };
    let who = match hosts[..] {
        [only] => only.to_owned(),
        _ => units::counted(hosts.len() as u64, "node"),
    };
    let message = format!(
        "{who} {} {has}, where {} {} {}",
        verb(hosts.len()),
        units::counted(others as u64, "node"),
        verb(others),
        shown(usual.0)
    );
    let mut finding = Finding::warning(Kind::Mismatch, message);
    if hosts.len() > 1 {
        let rest = if hosts.len() > MOST_NAMED { ", and others that --json lists" } else { "" };
        let named = hosts[..hosts.len().min(MOST_NAMED)].join(", ");
        finding = finding.detail(format!("They are {named}{rest}."));
    }
    finding.evidence("hosts", hosts)
}
