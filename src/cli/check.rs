//! The arguments of `check`.

use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;

use super::common::{ProbeArgs, SHORTEST_THRESHOLD};
use super::values;
use crate::probe::verdict::health::MinFree;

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
    /// Fail if a GPU has less free memory than this, such as 70GiB or 90%
    #[arg(long, value_name = "SIZE|PERCENT", value_parser = min_free)]
    pub min_free: Option<MinFree>,
    /// Stop after this long, start-up included
    ///
    /// A GPU that is still making progress then has no verdict, which gives exit 3. One that has
    /// stood still for the hang timeout, in start-up too, has hung. A driver that is not ready yet
    /// is tried again until then.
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

fn min_free(text: &str) -> Result<MinFree, String> {
    let text = text.trim();
    if text.starts_with(['-', '−']) {
        return Err("it cannot be negative".into());
    } else if text.contains(',') {
        return Err("a comma is ambiguous here; write 1.5 or 1500".into());
    }
    if let Some(number) = text.strip_suffix('%') {
        let percent = number.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
        return percent.map(MinFree::Percent).ok_or("expected from 0% to 100%".into());
    }
    // A bare 90 may mean percent, and would pass any GPU as bytes.
    let size = text.parse::<ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    size.map(|size| MinFree::Bytes(size.as_u64()))
        .ok_or("expected a size with its unit, or a percentage: 500MiB, 70GiB, 90%".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_its_unit() {
        for (text, bytes) in [("70GiB", 70 << 30), ("1.5 gib", 3 << 29), ("2G", 2_000_000_000)] {
            assert_eq!(min_free(text), Ok(MinFree::Bytes(bytes)), "{text}");
        }
        assert_eq!(min_free("99.5 %"), Ok(MinFree::Percent(99.5)));
        for text in ["90", "0.9", "101%", "nan%", "-1GiB", "1,5GiB", "GiB", "5 cows", ""] {
            assert!(min_free(text).is_err(), "{text}");
        }
    }
}
