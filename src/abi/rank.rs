//! How a process is known to be a rank of a job.

use std::ffi::CStr;

/// Where launchers put a process's rank, most specific first.
pub const RANK_VARIABLES: [&CStr; 5] =
    [c"RANK", c"OMPI_COMM_WORLD_RANK", c"PMIX_RANK", c"PMI_RANK", c"SLURM_PROCID"];

/// Where they put the number of ranks.
pub const SIZE_VARIABLES: [&CStr; 4] =
    [c"WORLD_SIZE", c"OMPI_COMM_WORLD_SIZE", c"PMI_SIZE", c"SLURM_NTASKS"];

/// Whether a kernel's name, mangled or not, is one that NCCL gives to its transfers.
pub fn is_nccl_kernel(name: &[u8]) -> bool {
    let is_prefix = |byte: &&u8| matches!(byte, b'_' | b'Z' | b'0'..=b'9');
    let name = &name[name.iter().take_while(is_prefix).count()..];
    [&b"ncclDevKernel"[..], b"ncclKernel", b"ncclSym"].iter().any(|start| name.starts_with(start))
}
