//! Ranks and their calls, in words.

use signal_hook::low_level::signal_name;

use crate::abi::Call;
use crate::analysis::places;
use crate::evidence::{Ending, Lane, Terms};
use crate::units;

const DATA_TYPES: [&str; 12] = [
    "int8",
    "uint8",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
    "float8_e4m3",
    "float8_e5m2",
];
const REDUCTIONS: [&str; 5] = ["sum", "product", "max", "min", "average"];

/// `rank 3`, or `ranks 0-2,5`.
pub fn ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let mut ranks = Vec::from_iter(ranks);
    ranks.sort_unstable();
    ranks.dedup();
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, places::list(&ranks))
}

/// The form of a verb that suits so many ranks.
pub fn verb<'a>(count: usize, one: &'a str, several: &'a str) -> &'a str {
    if count == 1 { one } else { several }
}

pub fn noun(call: Call) -> &'static str {
    match call {
        Call::NcclAllGather => "all-gather",
        Call::NcclAllReduce => "all-reduce",
        Call::NcclAlltoAll => "all-to-all",
        Call::NcclBroadcast => "broadcast",
        Call::NcclGather => "gather",
        Call::NcclReduce => "reduce",
        Call::NcclReduceScatter => "reduce-scatter",
        Call::NcclScatter => "scatter",
        Call::NcclSend => "send",
        Call::NcclRecv => "receive",
        Call::NcclCommSplit => "split",
        _ => "creation of a communicator",
    }
}

/// `all-reduce of 1,024 float32 (sum)`.
pub fn terms(terms: Terms) -> String {
    let Some(transfer) = terms.call.transfer() else { return noun(terms.call).into() };
    let data_type = DATA_TYPES.get(usize::from(terms.data_type)).unwrap_or(&"of another type");
    let reduction = REDUCTIONS.get(usize::from(terms.reduction)).unwrap_or(&"its own reduction");
    let is_rooted =
        transfer.peer.is_some() && !matches!(terms.call, Call::NcclSend | Call::NcclRecv);
    let extras = [
        transfer.reduction.map(|_| reduction.to_string()),
        is_rooted.then(|| format!("root {}", terms.root)),
    ];
    let extras = Vec::from_iter(extras.into_iter().flatten()).join(", ");
    let extras = if extras.is_empty() { extras } else { format!(" ({extras})") };
    format!("{} of {} {data_type}{extras}", noun(terms.call), units::count(terms.count))
}

/// `collective 3 of a communicator of 8 ranks`.
pub fn numbered(lane: Lane, position: u64, size: u32) -> String {
    let (number, size) =
        (units::count(position.saturating_add(1)), units::counted(size.into(), "rank"));
    match lane {
        Lane::Creation => format!("the start of a communicator of {size}"),
        Lane::Split => format!("split {number} of a communicator of {size}"),
        Lane::Collective => format!("collective {number} of a communicator of {size}"),
        Lane::Pair(from, to) => {
            format!("transfer {number} from rank {from} to rank {to} of a communicator of {size}")
        }
    }
}

/// `exited with code 3`.
pub fn fate(ending: Ending) -> String {
    match ending {
        Ending::Exited(code) => format!("exited with code {code}"),
        Ending::Killed(Some(signal)) => {
            format!("was killed by {}", signal_name(signal).unwrap_or("a signal"))
        }
        Ending::Killed(None) => "crashed or was killed".into(),
        Ending::Replaced => "became another program".into(),
        Ending::Running => "was still running".into(),
    }
}

/// `is in save at io.py:12`, for a rank that the others miss.
pub fn whereabouts(ending: Option<Ending>, place: Option<&str>) -> String {
    match (ending, place) {
        (Some(ending), _) => fate(ending),
        (None, Some(place)) => format!("is {place}"),
        (None, None) => "is somewhere that was not saved".into(),
    }
}
