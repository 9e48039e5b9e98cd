//! Collectors. They fill in evidence, and judge nothing.

pub mod attach;
pub mod dumps;
mod family;
mod helpers;

pub mod preload;
mod snapshot;

/// The id that a scheduler has given to the job in which this process runs.
pub fn job_id() -> Option<String> {
    ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"].iter().find_map(|name| std::env::var(name).ok())
}
