//! What `races` checked, and the two accesses of a race.

use super::Block;
use crate::evidence::{Coverage, without_parameters};
use crate::report::model::{Direction, Root, WatchMeasurements, WatchSettings, What};
use crate::units;

pub fn blocks(settings: &WatchSettings, seen: &WatchMeasurements) -> Vec<Block> {
    let coverage = seen.coverage.unwrap_or_default();
    let checked = [
        ("kernel launches", coverage.launches - coverage.unknown_launches.min(coverage.launches)),
        ("  of those, observed alone", coverage.observed_launches),
        ("copies and memsets", coverage.copies),
        ("collectives", coverage.collectives),
    ];
    let unchecked = [
        ("writes of kernels that never ran alone", coverage.unknown_launches),
        ("graph launches, pitched copies and the like", coverage.opaque_operations),
        ("accesses behind a signal through memory", coverage.accesses_behind_signals),
        ("the host's use of a copy's pinned memory", coverage.unguarded_copies),
    ];
    let mut blocks = vec![Block::Line(format!("Program: {}", settings.program.join(" ")))];
    for (title, rows) in [("checked", checked), ("not checked", unchecked)] {
        let rows = rows.into_iter().filter(|&(_, count)| count > 0);
        let rows = Vec::from_iter(rows.map(|(what, count)| [what.into(), units::count(count)]));
        if !rows.is_empty() {
            blocks.push(Block::table([title, ">count"], rows));
        }
    }
    blocks
}

pub fn summary(seen: &WatchMeasurements) -> String {
    let Coverage { launches, unknown_launches, copies, collectives, .. } =
        seen.coverage.unwrap_or_default();
    let checked = [launches.saturating_sub(unknown_launches), copies, collectives];
    let checked = units::counted(checked.into_iter().fold(0, u64::saturating_add), "operation");
    match seen.exit_code {
        Some(code @ 1..) => format!("the program itself exited {code}, {checked} checked"),
        _ => format!("{checked} checked"),
    }
}

/// `written by sgemm at train.py:18 in step, on stream 2`.
pub fn access(member: &Root) -> String {
    let verb = match (member.what, member.direction) {
        (What::Operation, _) => "freed",
        (_, Some(Direction::Write)) => "written",
        _ => "read",
    };
    let nameless = if member.stream.is_some() { "a kernel" } else { "the host" };
    let name = member.name.as_deref().map_or(nameless.into(), without_parameters);
    let place =
        member.location.as_ref().map(|location| format!(" at {}", location.short_with_function()));
    let stream = member.stream.as_ref().map(|stream| format!(", on {stream}"));
    format!("{verb} by {name}{}{}", place.unwrap_or_default(), stream.unwrap_or_default())
}
