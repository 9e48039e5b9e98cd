//! The outcomes of `calls` and `hazards` as yes or no, and None where there was no answer.

use super::{Behaviour, CallOutcome, CallResult, CureStatus, HazardStatus};

impl CallResult {
    /// By the kind of stream that the latch held.
    pub fn behaviours(&self) -> [(&'static str, &Behaviour); 2] {
        [("non-blocking", &self.non_blocking), ("blocking", &self.blocking)]
    }
}

impl CallOutcome {
    pub fn waits(self) -> Option<bool> {
        matches!(self, Self::Waits | Self::Returns).then_some(self == Self::Waits)
    }
}

impl HazardStatus {
    pub fn reproduced(self) -> Option<bool> {
        matches!(self, Self::Reproduced | Self::NotReproduced).then_some(self == Self::Reproduced)
    }
}

impl CureStatus {
    pub fn worked(self) -> Option<bool> {
        matches!(self, Self::Worked | Self::Failed).then_some(self == Self::Worked)
    }
}
