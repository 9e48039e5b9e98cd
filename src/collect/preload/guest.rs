//! A process's area in the record of some other `watch`.
//!
//! The area is mapped copy-on-write from a file that is open only for reading. So the tracker can
//! go about its work, and that `watch` still finds its queue and its paused threads as they were.

use std::fs::{self, File};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::mm::{Advice, madvise};

use super::Settings;
use super::area::Record;
use super::tracker::Tracker;
use crate::abi::clock;
use crate::abi::record::{AREA_BYTES, MARKS_ALL, MARKS_AUTO, Process, TOKEN_BYTES};
use crate::collect::helpers::Helpers;
use crate::evidence::{Limits, Marks, ProcessState, WaitKind};
use crate::history::Tick;
use crate::inspect::KnownThread;
use crate::system::status::Status;

pub struct Guest {
    tracker: Tracker,
    /// The tracker's area.
    area: *const Process,
    last_ns: u64,
}

impl Guest {
    /// `variable` is the process's `GPU_STREAMDIAG_RECORD`. A wait of `hang` counts as a stall.
    pub fn open(pid: u32, variable: &str, hang: Duration) -> Option<Self> {
        // A record in a container has that container's process and thread ids.
        Status::of(pid).filter(|status| !status.is_nested)?;
        let (token, path) = variable.split_at_checked(TOKEN_BYTES)?;
        let (folder, header) = path.rsplit_once('/')?;
        let open = |fd: u32| {
            let path = format!("{folder}/{fd}");
            let name = format!("/memfd:gpu-streamdiag-{token}");
            fs::read_link(&path)
                .ok()?
                .to_str()?
                .starts_with(&name)
                .then(|| File::open(path).ok())?
        };
        let record = Record::visit(token, header.parse().ok()?, open)?;
        let marks = match record.header().marks.load(Relaxed) {
            MARKS_AUTO => Marks::Auto,
            MARKS_ALL => Marks::All,
            _ => Marks::Off,
        };
        let limits = Limits { threshold: hang, hang, init: hang };
        let settings = Settings {
            limits,
            idle_timeout: None,
            marks,
            keeps_timeline: false,
            keeps_last_work: false,
            warm_ns: u64::MAX,
        };
        let (area, last_ns) = (record.area_of(pid)?, clock::now_ns());
        Some(Self {
            area: &raw const *area,
            tracker: Tracker::new(pid, area, settings, last_ns).into_guest(),
            last_ns,
        })
    }

    /// Says whether the helpers still owe it an answer.
    pub fn tick(&mut self, helpers: &Helpers) -> bool {
        // SAFETY: the tracker keeps the mapping, and any bytes are a valid area. The pages that it
        // has written to are dropped, and show the record again.
        let _ = unsafe { madvise(self.area.cast_mut().cast(), AREA_BYTES, Advice::LinuxDontNeed) };
        let now_ns = clock::now_ns();
        let last_ns = std::mem::replace(&mut self.last_ns, now_ns);
        self.tracker.tick(Tick { last_ns, now_ns, was_suspended: false }, helpers);
        self.tracker.is_asking()
    }

    pub fn describe(&mut self, helpers: &Helpers) -> (ProcessState, Vec<KnownThread>) {
        self.tick(helpers);
        let (mut state, known) =
            self.tracker.describe(self.tracker.history.stalls(false).collect(), helpers);
        // A look is too short to make silence suspect.
        state.stalls.retain(|stall| stall.wait.kind != WaitKind::Silence);
        (state, known)
    }

    /// Adds the stacks of the state's call sites, and gives the threads that have left their calls.
    pub fn complete(&self, state: &mut ProcessState) -> Vec<u32> {
        self.tracker.complete(state)
    }
}
