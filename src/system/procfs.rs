//! What `/proc` says about a process. None of these files waits for the process's memory lock, as
//! `maps` and `cmdline` do.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

pub struct Stat {
    pub name: String,
    pub parent: u32,
    pub is_stopped: bool,
    /// Whether it was forked, and has run no other program since.
    pub is_fork: bool,
    /// Whether it is more than an exit status.
    pub is_alive: bool,
    /// Whether its first thread has ended, or is about to.
    pub is_exiting: bool,
    /// Whether this very thread has ended, and then with which wait status.
    pub has_ended: bool,
    pub status: i32,
    /// Tells it from a later process with the same id.
    pub started: u64,
    pub cpu: Duration,
    /// The part of that outside the kernel.
    pub user_cpu: Duration,
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        Self::read(&format!("/proc/{pid}/stat"))
    }

    pub fn of_thread(pid: u32, tid: u32) -> Option<Self> {
        Self::read(&format!("/proc/{pid}/task/{tid}/stat"))
    }

    fn read(path: &str) -> Option<Self> {
        // It may be read on every tick, and `fs::read` would take eight system calls to learn its size.
        let mut buffer = [0; 2048];
        let length = File::open(path).ok()?.read_at(&mut buffer, 0).ok()?;
        let text = String::from_utf8_lossy(&buffer[..length]);
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.trim_end().split(' ').collect();
        let has_ended = matches!(fields[0], "Z" | "X");
        // The fields are numbered as in proc(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let time =
            |ticks| Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        Some(Self {
            name: name.into(),
            has_ended,
            is_exiting: has_ended
                || number(9)? & (libc::PF_EXITING | libc::PF_SIGNALED) as u64 != 0
                || number(31)? & 1 << (libc::SIGKILL - 1) != 0,
            status: number(52).unwrap_or(0) as i32,
            parent: number(4)? as u32,
            is_stopped: matches!(fields[0], "T" | "t"),
            is_fork: number(9)? & libc::PF_FORKNOEXEC as u64 != 0,
            // The first thread may end before the others.
            is_alive: !has_ended || number(20)? > 1,
            started: number(22)?,
            cpu: time(number(14)? + number(15)?),
            user_cpu: time(number(14)?),
        })
    }
}

/// For how long the thread with this folder has run, and for how long it has waited for a processor.
pub fn scheduled_ns(folder: &str) -> Option<[u64; 2]> {
    reread(&File::open(format!("{folder}/schedstat")).ok()?, |text| {
        let mut numbers = text.split(' ').map(|number| number.parse().ok());
        Some([numbers.next()??, numbers.next()??])
    })
}

/// Reads a small file of the kernel's afresh.
pub fn reread<T>(file: &File, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut buffer = [0; 1024];
    let length = file.read_at(&mut buffer, 0).ok()?;
    parse(str::from_utf8(&buffer[..length]).ok()?)
}

fn numbered(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

pub fn processes() -> Vec<u32> {
    numbered("/proc")
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered(&format!("/proc/{pid}/task"))
}

/// The id of the newest process or thread on the host.
pub fn newest_id() -> Option<u32> {
    static LOADS: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/loadavg").ok());
    reread(LOADS.as_ref()?, |text| text.trim_ascii_end().rsplit_once(' ')?.1.parse().ok())
}

/// The live processes below this one, except those at and below `spared`.
pub fn descendants(spared: &[u32]) -> Vec<u32> {
    let pids = processes().into_iter();
    let live =
        pids.filter_map(|pid| Some((pid, Stat::of(pid).filter(|stat| stat.is_alive)?.parent)));
    let mut others: Vec<_> = live.filter(|(pid, _)| !spared.contains(pid)).collect();
    let mut family = vec![std::process::id()];
    while let Some(index) = others.iter().position(|(_, parent)| family.contains(parent)) {
        family.push(others.swap_remove(index).0);
    }
    family.split_off(1)
}

pub fn has_thread(pid: u32, tid: u32) -> bool {
    std::path::Path::new(&format!("/proc/{pid}/task/{tid}")).exists()
}
