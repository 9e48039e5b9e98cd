//! From evidence to findings.

pub mod compare;
pub mod watch;
