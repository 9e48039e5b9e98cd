//! Reading the trace that a process keeps under `races`.

use std::sync::atomic::Ordering::Relaxed;

use super::area::Area;
use crate::abi::record::Trace;
use crate::evidence::{Framework, Races, StackId};
use crate::history::races::Detector;
use crate::inspect;

#[derive(Default)]
pub struct RaceCollector(Detector);

impl RaceCollector {
    /// Gives the call sites whose stacks the evidence now needs.
    pub fn drain(&mut self, area: &Area) -> Vec<StackId> {
        area.trace.drain(|entry| self.0.follow(entry));
        std::mem::take(&mut self.0.new_sites)
    }

    pub fn evidence(&self, area: &Area) -> Races {
        let mut coverage = self.0.coverage();
        coverage.cut_short = (area.trace.is_cut_short.load(Relaxed) != 0).into();
        let framework = match area.trace.framework.load(Relaxed) {
            Trace::PYTORCH => Some(Framework::PyTorch),
            Trace::CUPY => Some(Framework::CuPy),
            _ => None,
        };
        let kernel = |name| area.text(name).map(|name| inspect::demangle(&name));
        Races { conflicts: self.0.conflicts(kernel), coverage, framework }
    }
}
