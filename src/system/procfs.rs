//! What `/proc` says about a process.

use std::fs;
use std::time::Duration;

pub struct Stat {
    pub parent: u32,
    pub is_stopped: bool,
    /// Whether it is more than an exit status.
    pub is_alive: bool,
    /// Tells it from a later process with the same id.
    pub started: u64,
    pub cpu: Duration,
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        // The fields are numbered as in proc(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let ticks = number(14)? + number(15)?;
        Some(Self {
            parent: number(4)? as u32,
            is_stopped: matches!(fields[0], "T" | "t"),
            // The first thread may end before the others.
            is_alive: !matches!(fields[0], "Z" | "X") || number(20)? > 1,
            started: number(22)?,
            cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
        })
    }
}

pub fn command_line(pid: u32) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|bytes| !bytes.is_empty())?;
    Some(String::from_utf8_lossy(&bytes).trim_end_matches('\0').replace('\0', " "))
}

/// The names of the files that a process has mapped, or none if they cannot be read.
pub fn mapped_files(pid: u32) -> Option<Vec<String>> {
    let maps = proc_maps::get_process_maps(pid as i32).ok().filter(|maps| !maps.is_empty())?;
    Some(
        maps.iter()
            .filter_map(|map| Some(map.filename()?.to_string_lossy().into_owned()))
            .collect(),
    )
}

/// The live processes below this one, except those at and below `spared`.
pub fn descendants(spared: &[u32]) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten();
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let live =
        pids.filter_map(|pid| Some((pid, Stat::of(pid).filter(|stat| stat.is_alive)?.parent)));
    let mut others: Vec<_> = live.filter(|(pid, _)| !spared.contains(pid)).collect();
    let mut family = vec![std::process::id()];
    while let Some(index) = others.iter().position(|(_, parent)| family.contains(parent)) {
        family.push(others.swap_remove(index).0);
    }
    family.split_off(1)
}
