//! The processes that `attach` looked at.

use super::Block;
use super::threads::{self, Detail};
use crate::evidence::{Frame, shortened, without_parameters};
use crate::report::model::{AttachMeasurements, Finding, Kind, name_of, process_name};
use crate::units;

const MOST_ROWS: usize = 12;

pub fn blocks(seen: &AttachMeasurements, findings: &[Finding]) -> Vec<Block> {
    let more = |count: usize| {
        (count > MOST_ROWS)
            .then(|| Block::Line(format!("The JSON has {} more.", count - MOST_ROWS)))
    };
    let mut blocks = Vec::new();
    if !seen.processes.is_empty() {
        let rows = seen.processes.iter().take(MOST_ROWS).map(|process| {
            let state =
                name_of(process.state) + if process.is_watched { ", under watch" } else { "" };
            [
                process_name(process.pid, process.rank),
                state,
                units::count(process.threads),
                units::count(process.moving_threads),
                short_command(&process.command),
            ]
        });
        blocks.push(Block::table(["process", "state", ">threads", ">moving", "command"], rows));
        blocks.extend(more(seen.processes.len()));
    }
    // A standstill's finding has the same sentences.
    if !seen.places.is_empty() && findings.iter().all(|finding| finding.kind != Kind::Standstill) {
        blocks.push(Block::Heading("Where they are".into()));
        blocks.extend(seen.places.iter().take(MOST_ROWS).cloned().map(Block::Line));
        blocks.extend(more(seen.places.len()));
    }
    let kernels = seen.processes.iter().flat_map(|process| {
        process.kernels.iter().map(|kernel| {
            let place = kernel.location.as_ref().map_or("unknown".into(), Frame::short);
            [process_name(process.pid, process.rank), without_parameters(&kernel.name), place]
        })
    });
    if kernels.clone().next().is_some() {
        blocks.extend([
            Block::Heading("Running kernels".into()),
            Block::table(["process", "kernel", "where"], kernels),
        ]);
    }
    let stacks = threads::groups(&seen.threads).into_iter().flat_map(|group| {
        let mut lines = group.lines(Detail::Named).into_iter();
        lines.next().map(Block::Heading).into_iter().chain(lines.map(Block::Line))
    });
    blocks.push(Block::Verbose(stacks.collect()));
    blocks
}

/// `python train.py`, without the folders.
fn short_command(command: &str) -> String {
    let words = command.split(' ').map(|word| {
        word.rsplit_once('/').filter(|_| word.starts_with('/')).map_or(word, |parts| parts.1)
    });
    shortened(&Vec::from_iter(words).join(" "))
}

pub fn summary(seen: &AttachMeasurements) -> String {
    let processes = match seen.processes.len() {
        1 => "1 process".into(),
        count => format!("{} processes", units::count(count as u64)),
    };
    format!("{processes}, {}", units::counted(seen.samples.into(), "sample"))
}
