//! The arguments of `explain`.

use std::path::PathBuf;

use clap::Args;

use super::common::OutputArgs;

#[derive(Args)]
pub struct ExplainArgs {
    /// GPU core dumps, as the driver or `watch --gpu-dump` wrote them
    #[arg(value_name = "FILE", required = true)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub output: OutputArgs,
}
