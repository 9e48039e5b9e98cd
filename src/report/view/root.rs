//! The root of a finding, in lines.

use crate::evidence::{Frame, without_parameters};
use crate::report::model::{Root, What};

/// Where work on the device came from, and then its candidates. The message says the rest.
pub fn lines(root: &Root) -> Vec<String> {
    if root.what == What::Race {
        return root.members.iter().map(super::races::access).collect();
    }
    if !root.what.is_on_device() {
        return Vec::new();
    }
    let shape = |sizes: [u32; 3]| {
        let used = sizes.iter().rposition(|&size| size > 1).unwrap_or(0);
        sizes[..=used].iter().map(u32::to_string).collect::<Vec<_>>().join(",")
    };
    let verb = if matches!(root.what, What::Kernel | What::Graph) { "launched" } else { "queued" };
    let parts = [
        root.location
            .as_ref()
            .map(|location| format!("{verb} at {}", location.short_with_function())),
        root.stream.as_ref().map(|stream| format!("on {stream}")),
        root.grid
            .zip(root.block)
            .map(|(grid, block)| format!("grid {} x {}", shape(grid), shape(block))),
    ];
    let place = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let mut lines = Vec::from_iter((!place.is_empty()).then_some(place));
    lines.extend(root.source.as_ref().map(|source| format!("in the kernel at {}", source.short())));
    if !root.candidates.is_empty() {
        lines.push("It is one of these, oldest first:".into());
        root.candidates.iter().for_each(|candidate| add_candidate(candidate, 1, &mut lines));
    }
    lines
}

fn add_candidate(root: &Root, depth: usize, lines: &mut Vec<String>) {
    let name = root.name.as_deref().map_or("a kernel".into(), without_parameters);
    let place = root
        .location
        .as_ref()
        .or(root.source.as_ref())
        .map(Frame::short_with_function)
        .map(|place| format!(" at {place}"));
    let count = if root.count > 1 { format!(" ({} times)", root.count) } else { String::new() };
    lines.push(format!("{}{name}{}{count}", "  ".repeat(depth), place.unwrap_or_default()));
    root.candidates.iter().for_each(|node| add_candidate(node, depth + 1, lines));
}
