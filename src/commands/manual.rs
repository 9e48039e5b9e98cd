//! `man` and `completions`: the documentation that is generated from the command line's definition.

use std::fs;
use std::path::Path;

use anyhow::{Context, anyhow};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::cli::{self, notes, values};
use crate::report::output;

const NAME: &str = env!("CARGO_PKG_NAME");

pub fn completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli::definition(), NAME, &mut script);
    output::print(&String::from_utf8(script)?)
}

pub fn man(command: Option<&str>, folder: Option<&Path>) -> anyhow::Result<()> {
    let mut main = cli::definition().disable_help_subcommand(true);
    main.build();
    if let Some(folder) = folder {
        let failure = || format!("cannot write to {}", folder.display());
        fs::create_dir_all(folder).with_context(failure)?;
        return main.get_subcommands().chain([&main]).try_for_each(|command| {
            let path = folder.join(Man::new(command.clone()).get_filename());
            fs::write(path, page(command)?).with_context(failure)
        });
    }
    let subcommands = main.get_subcommands().map(|command| (command.get_name(), command));
    let chosen = command.map_or(Ok(&main), |name| {
        values::choose(name, subcommands).map_err(|why| anyhow!("{name}: {why}"))
    })?;
    output::print(&page(chosen)?)
}

fn page(command: &Command) -> anyhow::Result<String> {
    let man = Man::new(command.clone()).source(format!("{NAME} {}", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    // An option that is hyphenated or stretched cannot be copied.
    page.extend(b".nh\n.ad l\n");
    man.render_name_section(&mut page)?;
    page.extend(opening(command).to_roff().bytes());
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    page.extend(closing(command).to_roff().bytes());
    Ok(String::from_utf8(page)?)
}

fn opening(command: &Command) -> Roff {
    let usage = command.clone().render_usage().to_string();
    let summary = command.get_about().map(ToString::to_string).unwrap_or_default();
    let mut roff = Roff::new();
    roff.control("SH", ["SYNOPSIS"]).text([roman(usage.trim_start_matches("Usage: "))]);
    roff.control("SH", ["DESCRIPTION"]).text([roman(summary + ".")]);
    for &paragraph in notes::of(command.get_name()).description {
        roff.control("PP", []).text([roman(paragraph)]);
    }
    roff
}

fn closing(command: &Command) -> Roff {
    let (notes, mut roff) = (notes::of(command.get_name()), Roff::new());
    if !notes.examples.is_empty() {
        roff.control("SH", ["EXIT STATUS"]);
        for &(status, when) in notes.statuses {
            roff.control("TP", []).text([bold(status)]).text([roman(when)]);
        }
        roff.control("SH", ["EXAMPLES"]).control("nf", []);
        for &example in notes.examples {
            roff.text([roman(example)]);
        }
        roff.control("fi", []);
    }
    if !command.has_subcommands() {
        roff.control("SH", ["SEE ALSO"]).text([bold(NAME), roman("(1)")]);
    }
    roff
}
