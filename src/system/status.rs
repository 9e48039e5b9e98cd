//! A thread's `status` file in `/proc`. Anyone may read it, and reading it never blocks.

use std::fs;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status {
    pub process: u32,
    /// The id by which the thread knows itself. In a container, it is not the host's.
    pub inner_id: u32,
    /// Whether it is in a PID namespace below this process's.
    pub is_nested: bool,
    pub has_ended: bool,
    /// Whether it runs, or waits for a processor.
    pub is_runnable: bool,
    /// How often it has gone to sleep.
    pub sleeps: u64,
}

impl Status {
    /// `/proc` does not list threads at its top, but it has them there.
    pub fn of(tid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{tid}/status")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let field =
            |name: &str| text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
        let inner = field("NSpid:").and_then(|ids| ids.rsplit_once('\t')?.1.parse().ok());
        Some(Self {
            process: field("Tgid:")?.parse().ok()?,
            inner_id: inner.unwrap_or(tid),
            is_nested: inner.is_some(),
            has_ended: field("State:")?.starts_with(['Z', 'X']),
            is_runnable: field("State:")?.starts_with('R'),
            sleeps: field("voluntary_ctxt_switches:")?.parse().ok()?,
        })
    }
}
