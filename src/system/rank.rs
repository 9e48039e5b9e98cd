//! This process's rank in a parallel job.

use std::env;

use crate::abi::rank::RANK_VARIABLES;

pub fn own() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| env::var(name.to_str().ok()?).ok()?.trim().parse().ok())
}
