//! The table of hazards, and the matrix of stream captures.

use super::{Block, heading};
use crate::report::model::{CaptureCell, HazardStatus, HazardsRun, Report, name_of};
use crate::units;

pub fn blocks(report: &Report, run: &HazardsRun) -> Vec<Block> {
    let rows = run.hazards.iter().map(|hazard| {
        let [status, cure] =
            [name_of(hazard.status), name_of(hazard.cure)].map(|name| name.replace('-', " "));
        [hazard.name.clone(), status, cure, hazard.reason.clone().unwrap_or_default()]
    });
    let mut blocks = vec![
        heading(report, &run.device, "Hazards"),
        Block::table(["hazard", "with the trigger", "cure", ""], rows),
    ];

    let observations =
        run.hazards.iter().flat_map(|hazard| [&hazard.with_trigger, &hazard.with_cure]).flatten();
    let cells: Vec<_> = observations.flat_map(|seen| &seen.capture_matrix).collect();
    if !cells.is_empty() {
        blocks.push(Block::Verbose(vec![
            heading(report, &run.device, "What a call does to a stream capture, by mode"),
            matrix(&cells),
        ]));
    }
    blocks
}

pub fn summary(runs: &[HazardsRun]) -> String {
    let results = || runs.iter().flat_map(|run| &run.hazards);
    let reproduced = results().filter(|result| result.status == HazardStatus::Reproduced).count();
    format!("{reproduced} of {} reproduced", units::counted(results().count() as u64, "hazard"))
}

fn matrix(cells: &[&CaptureCell]) -> Block {
    let rows = cells.iter().filter(|cell| cell.mode == cells[0].mode).map(|row| {
        let effect = |mode| {
            let cell = cells.iter().find(|cell| {
                (&cell.caller, &cell.call) == (&row.caller, &row.call) && cell.mode == mode
            });
            cell.map_or("", |cell| if cell.broken { "breaks" } else { "-" }).to_owned()
        };
        [
            row.caller.clone(),
            row.call.clone(),
            effect("global"),
            effect("thread-local"),
            effect("relaxed"),
        ]
    });
    Block::table(["from", "call", "global", "thread-local", "relaxed"], rows)
}
