//! The arguments of `report`.

use std::path::PathBuf;

use clap::Args;

use super::common::{self, OutputArgs};
use super::values;

#[derive(Args)]
pub struct ReportArgs {
    /// A saved result, or - for standard input
    #[arg(value_name = "FILE", default_value = "-")]
    pub file: PathBuf,
    /// Take only this one of the file's reports, counting from 1
    #[arg(long, value_name = "N", value_parser = values::positive_count)]
    pub nth: Option<u64>,
    /// Also save the timeline of a report from `watch --trace`, for Perfetto
    #[arg(long, value_name = "FILE", value_parser = common::file)]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    pub output: OutputArgs,
}
