//! The arguments of `attach`.

use std::time::Duration;

use clap::Args;

use super::common::{OutputArgs, SHORTEST_TIMEOUT};
use super::values;

#[derive(Args)]
pub struct AttachArgs {
    /// The processes to look at, with their children [default: all of your CUDA processes]
    #[arg(value_name = "PID", value_delimiter = ',', allow_negative_numbers = true, value_parser = pid)]
    pub pids: Vec<u32>,
    /// Take samples for this long
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = values::duration_from(SHORTEST_TIMEOUT))]
    pub duration: Duration,
    /// Follow a wait in the driver until it has lasted this long, and then report a hang
    #[arg(long, value_name = "DURATION", value_parser = values::duration_from(SHORTEST_TIMEOUT))]
    pub hang_timeout: Option<Duration>,
    /// Also name the running kernels and their lines, through cuda-gdb. It stops the job for some seconds
    #[arg(long)]
    pub gpu: bool,
    /// Make cuda-gdb detach after this long
    #[arg(long, value_name = "DURATION", default_value = "60s", requires = "gpu", value_parser = values::duration_from(SHORTEST_TIMEOUT))]
    pub gpu_timeout: Duration,
    #[command(flatten)]
    pub output: OutputArgs,
}

fn pid(text: &str) -> Result<u32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&pid| pid > 0)
        .ok_or("a process id is a whole number from 1".into())
}
