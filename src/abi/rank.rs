//! How a process learns its rank.

use std::ffi::CStr;

/// Where launchers put a process's rank, most specific first.
pub const RANK_VARIABLES: [&CStr; 5] =
    [c"RANK", c"OMPI_COMM_WORLD_RANK", c"PMIX_RANK", c"PMI_RANK", c"SLURM_PROCID"];
