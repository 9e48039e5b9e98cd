//! Passing a process's counts of collectives from `watch`, which keeps them, to `attach`.
//!
//! They are left in the process's area whenever its calls of NCCL pause, and hold until the next.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::area::Area;
use super::communicators::has_finished;
use crate::abi::{Call, Role, clock};
use crate::evidence::{Nccl, digest};

const PAUSE: Duration = Duration::from_millis(250);
/// A call that is blocked may launch its kernel later.
const REFRESH: Duration = Duration::from_secs(2);

static NCCL_CALLS: LazyLock<Vec<Call>> = LazyLock::new(|| {
    (1..).map_while(Call::from_number).filter(|call| call.role() == Role::Nccl).collect()
});

#[derive(Default)]
pub struct Publisher {
    stamp: Option<u64>,
    due_ns: u64,
}

/// It changes with every call that could change the counts. None if NCCL has never been called.
fn stamp(area: &Area) -> Option<u64> {
    let (mut stamp, mut is_used) = (0, false);
    for thread in area.used_threads() {
        let count = |call: &Call| thread.tallies[call.number() as usize].count.load(Relaxed);
        let finished = NCCL_CALLS.iter().map(count).fold(0, u64::wrapping_add);
        let since_ns = thread.nccl.since_ns().unwrap_or(0);
        is_used |= finished != 0 || since_ns != 0;
        stamp = digest([stamp, finished, since_ns, count(&Call::GraphLaunch)]);
    }
    is_used.then_some(stamp)
}

impl Publisher {
    /// Call it before the queue is drained. If it gives a stamp, call [`publish`] afterwards.
    pub fn due(&mut self, area: &Area, now_ns: u64) -> Option<u64> {
        let stamp = stamp(area);
        if std::mem::replace(&mut self.stamp, stamp) != stamp {
            self.due_ns = now_ns + clock::nanos(PAUSE);
        }
        (now_ns >= self.due_ns).then(|| self.due_ns = now_ns + clock::nanos(REFRESH))?;
        stamp
    }
}

pub fn publish(area: &Area, stamp: u64, nccl: &Nccl) {
    let bytes = serde_json::to_vec(&(stamp, nccl)).unwrap_or_default();
    // A reader that meets a write gets nothing.
    if area.counts.read::<Vec<_>>().as_ref() != Some(&bytes) {
        area.counts.write(&bytes);
    }
}

/// None if they are not known, as while the process goes on calling NCCL.
pub fn read(area: &Area) -> Option<Nccl> {
    let Some(now) = stamp(area) else {
        return (area.has_nccl_kernels.load(Relaxed) == 0).then(Nccl::default);
    };
    let (then, mut nccl): (u64, Nccl) =
        serde_json::from_slice(&area.counts.read::<Vec<_>>()?).ok()?;
    for entry in &mut nccl.unfinished {
        entry.op.take_if(|op| has_finished(area, *op));
    }
    nccl.unfinished.retain(|entry| entry.op.is_some() || entry.tid.is_some());
    (then == now).then_some(nccl)
}
