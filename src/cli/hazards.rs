//! The arguments of `hazards`.

use clap::Args;
use clap::builder::PossibleValue;

use super::common::ProbeArgs;
use super::values::{self, Listed};
use crate::probe::experiments::hazards::{HAZARDS, Hazard};

#[derive(Args)]
pub struct HazardsArgs {
    /// The hazards to reproduce [default: all]
    #[arg(value_name = "NAME", value_delimiter = ',', value_parser = hazards(), hide_possible_values = true)]
    pub names: Vec<&'static Hazard>,
    /// Name the hazards and run nothing; needs no GPU
    #[arg(long, conflicts_with_all = ["explain", "OutputArgs"])]
    pub list: bool,
    /// Give a hazard's symptom, mechanism and cure; needs no GPU
    #[arg(long, value_name = "NAME", value_parser = hazards(), hide_possible_values = true, conflicts_with_all = ["names", "OutputArgs"])]
    pub explain: Option<&'static Hazard>,
    /// Also run callback-after-error, which faults a kernel: fleet monitors may see an Xid
    #[arg(long)]
    pub allow_faults: bool,
    #[command(flatten)]
    pub probe: ProbeArgs,
}

fn hazards() -> Listed<&'static Hazard> {
    Listed {
        parse: |name| values::choose(name, HAZARDS.iter().map(|hazard| (hazard.name, hazard))),
        choices: HAZARDS
            .iter()
            .map(|hazard| PossibleValue::new(hazard.name).help(hazard.trigger))
            .collect(),
    }
}

impl HazardsArgs {
    /// The selected hazards, each once and in the list's order.
    pub fn selected(&self) -> Vec<&'static Hazard> {
        let is_selected = |hazard: &&Hazard| {
            self.names.is_empty() || self.names.iter().any(|named| named.name == hazard.name)
        };
        HAZARDS.iter().filter(is_selected).collect()
    }
}
