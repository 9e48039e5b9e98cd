//! Printing what the program knows without measuring: its catalogues and explanations.

use console::Term;
use serde::Serialize;

use crate::abi::scenario::Scenario;
use crate::cli::Global;
use crate::report::model::SCHEMA_VERSION;
use crate::report::output;
use crate::report::text::Page;
use crate::report::view::Block;

/// Prints `blocks`, or with `--json` a document that has `entries` under `key`.
pub fn print(
    global: &Global,
    key: &str,
    entries: &impl Serialize,
    blocks: &[Block],
) -> anyhow::Result<u8> {
    let text = if global.json {
        format!("{:#}\n", serde_json::json!({ "schema_version": SCHEMA_VERSION, key: entries }))
    } else {
        let mut page = Page::for_terminal(&Term::stdout());
        blocks.iter().for_each(|block| page.block(block));
        page.finish()
    };
    output::print(&text).map(|()| 0)
}

pub fn faults(global: &Global) -> anyhow::Result<u8> {
    let entries: Vec<_> = Scenario::ALL
        .iter()
        .map(|(_, name, effect)| serde_json::json!({ "name": name, "effect": effect }))
        .collect();
    let rows = Scenario::ALL.iter().map(|&(_, name, effect)| [name.into(), effect.into()]);
    let hint = Block::Line("--simulate=FAULT@N makes a fault strike at the Nth launch.".into());
    print(global, "faults", &entries, &[Block::table(["fault", "effect"], rows), hint])
}
