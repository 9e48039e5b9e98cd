//! The arguments of `latch`.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;

use super::calls::{Cases, cases, selected};
use super::common::{DEFAULT_THRESHOLD, ProbeArgs, SHORTEST_THRESHOLD};
use super::values;
use crate::probe::experiments::latch::Plan;
use crate::units;

const SHORTEST_LATCH: Duration = Duration::from_micros(1);

#[derive(Args)]
pub struct LatchArgs {
    /// When the kernel lets go by itself; a healthy run does not wait for it
    #[arg(short, long, value_name = "DURATION", default_value = "10s", value_parser = values::duration_from(SHORTEST_LATCH))]
    timeout: Duration,
    /// When a host call counts as stalled [default: 100ms, or half the timeout if that is less]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_from(SHORTEST_THRESHOLD))]
    threshold: Option<Duration>,
    /// Run the window this many times, to catch what is rare
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::positive_count)]
    repeat: u64,
    /// Make a further call inside the window, such as mem-free or cudaFreeHost; repeatable
    ///
    /// `gpu-streamdiag calls --list` names them all.
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = cases(), hide_possible_values = true)]
    call: Vec<Cases>,
    /// Do not release the latch when a call stalls, and report the whole blocked time
    #[arg(long)]
    let_expire: bool,
    #[command(flatten)]
    pub probe: ProbeArgs,
}

impl LatchArgs {
    pub fn plan(&self) -> anyhow::Result<Plan> {
        let Self { timeout, repeat, let_expire, .. } = *self;
        let threshold = self.threshold.unwrap_or(DEFAULT_THRESHOLD.min(timeout / 2));
        ensure!(
            threshold < timeout,
            "--threshold ({}) must be less than --timeout ({}), or the latch would let go before a call could stall",
            units::duration(threshold),
            units::duration(timeout),
        );
        Ok(Plan { timeout, threshold, repeat, let_expire, calls: selected(&self.call) })
    }
}
