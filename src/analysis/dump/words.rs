//! A dump's facts in sentences.

use super::narrow::{self, Match};
use crate::analysis::roots;
use crate::evidence::{Blocks, Dump, DumpedKernel, Frame, Origin, without_parameters};
use crate::report::model::{Finding, Root};
use crate::units;

const MOST_FRAMES: usize = 3;
const MOST_POSITIONS: usize = 3;

/// A kernel is named even if the line that launched it is not certain.
pub fn subject(root: &Root) -> String {
    let named = root.name.as_deref().map(|name| format!("kernel {}", without_parameters(name)));
    named.unwrap_or_else(|| roots::subject(root))
}

/// `util.cuh:6, called from merge.cu:10`, or with no line information `merge+0x40`.
pub fn place(frames: &[Frame]) -> Option<String> {
    let has_own = frames.iter().any(|frame| frame.origin == Origin::User);
    let shown = frames.iter().filter(|frame| !has_own || frame.origin == Origin::User);
    let short = |frame: &Frame| match (frame.line, &frame.function, frame.address) {
        (None, Some(name), Some(offset)) => format!("{}+{offset:#x}", without_parameters(name)),
        _ => frame.short(),
    };
    let places: Vec<_> = shown.take(MOST_FRAMES).map(short).collect();
    (!places.is_empty()).then(|| places.join(", called from "))
}

pub fn index([x, y, z]: [u32; 3]) -> String {
    format!("({x},{y},{z})")
}

/// `2 blocks: (0,0,0), (3,0,0)`.
pub fn blocks(blocks: &Blocks) -> String {
    let first: Vec<_> = blocks.first.iter().copied().map(index).collect();
    let more = if blocks.count > first.len() as u64 { " and others" } else { "" };
    format!("{}: {}{more}", units::counted(blocks.count, "block"), first.join(", "))
}

/// Which of a kernel's blocks had not finished, and where its threads were.
pub fn threads(mut finding: Finding, kernel: &DumpedKernel) -> Finding {
    if kernel.blocks.count > 0 {
        finding = finding.detail(format!("On the GPU it had {}.", blocks(&kernel.blocks)));
    }
    let positions = kernel.positions.iter().take(MOST_POSITIONS).filter_map(|position| {
        Some(format!(
            "{} at {}",
            units::counted(position.threads, "thread"),
            place(&position.frames)?
        ))
    });
    let positions: Vec<_> = positions.collect();
    if !positions.is_empty() {
        finding = finding.detail(format!("It had {}.", positions.join("; ")));
    }
    finding.evidence("blocks", kernel.blocks.count)
}

pub fn graph(finding: Finding, matches: &[Match]) -> Finding {
    let Some(launch) = narrow::graph_launch(matches) else { return finding };
    finding.detail(format!("It ran in the graph launched at {}.", launch.short_with_function()))
}

/// Some advice, and how to learn what the dump does not say.
pub fn remedy(advice: &str, root: &Root, dump: &Dump) -> String {
    let has_line = root.source.is_some() || root.name.is_none();
    let lines = if has_line { "" } else { " Compile the kernel with -lineinfo to get its line." };
    format!("{advice}{lines} In cuda-gdb, `target cudacore {}` opens the dump.", dump.file)
}
