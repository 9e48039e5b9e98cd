//! Printing what the program knows without measuring: its catalogues and explanations.

use console::Term;
use serde::Serialize;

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
