//! `man` and `completions`: the documentation that is generated from the command line's definition.

use std::fs;
use std::path::Path;

use anyhow::{Context, anyhow};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::{self, values};
use crate::report::output;

pub fn completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli::definition(), env!("CARGO_PKG_NAME"), &mut script);
    output::print(&String::from_utf8(script)?)
}

pub fn man(command: Option<&str>, folder: Option<&Path>) -> anyhow::Result<()> {
    let mut main = cli::definition().disable_help_subcommand(true);
    if let Some(folder) = folder {
        let written =
            fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(main, folder));
        return written.with_context(|| format!("cannot write to {}", folder.display()));
    }
    main.build();
    let subcommands = main.get_subcommands().map(|command| (command.get_name(), command));
    let chosen = command.map_or(Ok(&main), |name| {
        values::choose(name, subcommands).map_err(|why| anyhow!("{name}: {why}"))
    })?;
    let mut page = Vec::new();
    Man::new(chosen.clone()).render(&mut page)?;
    output::print(&String::from_utf8(page)?)
}
