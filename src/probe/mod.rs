//! The experiments, the worker that runs them, its supervisor, and the verdicts on what they saw.

pub mod environment;
pub mod experiments;
pub mod observe;
pub mod record;
pub mod selector;
pub mod supervise;
pub mod verdict;
pub mod worker;
