//! The arguments of `check`.

use std::time::Duration;

use clap::Args;

use super::common::{ProbeArgs, SHORTEST_THRESHOLD};
use super::values;

const SHORTEST_SPAN: Duration = Duration::from_millis(1);
const MOST_GPUS: u64 = 1024;

pub const HANG_TIMEOUT: Duration = Duration::from_secs(2);
pub const HANG_TIMEOUT_HELP: &str =
    "Report a hang when a call or a wait has not returned after this long [default: 2s]";

#[derive(Args)]
pub struct CheckArgs {
    /// Fail if fewer GPUs than this are visible
    #[arg(long, value_name = "N", conflicts_with = "device", value_parser = values::count_in(1..=MOST_GPUS))]
    pub expect_gpus: Option<u64>,
    /// Stop after this long, start-up included
    ///
    /// A GPU that is still making progress then has no verdict, which gives exit 3. One that has
    /// stood still for the hang timeout, in start-up too, has hung.
    #[arg(long, value_name = "DURATION", value_parser = values::duration_from(SHORTEST_SPAN))]
    pub deadline: Option<Duration>,
    /// How long to soak each wait mode
    #[arg(long, value_name = "DURATION", default_value = "20ms", value_parser = values::duration_from(SHORTEST_SPAN))]
    pub duration: Duration,
    /// When a call or a round counts as stalled; one stall is a warning, and a second a failure
    #[arg(long, value_name = "DURATION", default_value = "100ms", value_parser = values::duration_from(SHORTEST_THRESHOLD))]
    pub threshold: Duration,
    #[command(flatten)]
    pub probe: ProbeArgs,
}
