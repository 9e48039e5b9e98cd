//! The arguments of `calls`.

use clap::Args;
use clap::builder::PossibleValue;

use super::common::ProbeArgs;
use super::values::Listed;
use crate::probe::experiments::calls::{CATALOGUE, Case};

#[derive(Args)]
pub struct CallsArgs {
    /// The calls to measure, such as mem-free, cuMemFree or cudaFree [default: all]
    #[arg(value_name = "NAME", value_delimiter = ',', value_parser = cases(), hide_possible_values = true)]
    pub names: Vec<Cases>,
    /// Name the calls and measure nothing; needs no GPU
    #[arg(long, conflicts_with = "OutputArgs")]
    pub list: bool,
    #[command(flatten)]
    pub probe: ProbeArgs,
}

/// The cases that one name selects.
#[derive(Clone)]
pub struct Cases(Vec<&'static Case>);

pub fn cases() -> Listed<Cases> {
    let choices = CATALOGUE.iter().map(|case| PossibleValue::new(case.name)).collect();
    Listed { parse: |name| Case::select(name).map(Cases), choices }
}

/// The selected cases, each once and in the catalogue's order.
pub fn selected(names: &[Cases]) -> Vec<&'static Case> {
    let is_selected =
        |case: &&Case| names.iter().flat_map(|cases| &cases.0).any(|named| named.name == case.name);
    CATALOGUE.iter().filter(is_selected).collect()
}
