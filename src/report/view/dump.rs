//! GPU core dumps, and the kernels in them.

use super::Block;
use crate::evidence::{Dump, DumpedKernel, without_parameters};
use crate::units;

pub fn blocks(dumps: &[Dump]) -> Vec<Block> {
    dumps.iter().filter(|dump| dump.gap.is_none()).flat_map(of_one).collect()
}

fn of_one(dump: &Dump) -> Vec<Block> {
    let rank = dump.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
    let mut blocks =
        vec![Block::Line(format!("GPU dump: {} ({rank}{})", dump.file, dump.devices.join(", ")))];
    // A single kernel is in the finding.
    if dump.kernels.len() > 1 {
        blocks.push(Block::table(["kernel", ">blocks", "state"], dump.kernels.iter().map(row)));
    }
    blocks
}

fn row(kernel: &DumpedKernel) -> [String; 3] {
    let state = match &kernel.fault {
        Some(fault) if fault.is_precise => "faulted",
        _ if kernel.grid.is_some() => "running",
        _ => "unknown",
    };
    let name = kernel.name.as_deref().map_or("unknown".into(), without_parameters);
    [name, units::count(kernel.blocks.count), state.into()]
}
