//! The arguments of `explain`.

use std::path::PathBuf;

use clap::Args;

use super::common::OutputArgs;

#[derive(Args)]
pub struct ExplainArgs {
    /// Reports of `watch` or `attach` from one job, folders of them, or GPU core dumps (- for standard input)
    #[arg(value_name = "FILE|FOLDER", required = true)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub output: OutputArgs,
}
