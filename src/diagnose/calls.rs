//! The findings of `calls`. A call that waits is how CUDA behaves, unless it is promised not to.

use crate::report::model::{CallOutcome, CallResult, Finding, Kind};

/// `by_name` is whether the cases were asked for by name.
pub fn findings(results: &[CallResult], by_name: bool) -> Vec<Finding> {
    let finding = |result: &CallResult| {
        let case = &result.case;
        let finding = if case.must_not_wait && result.with(CallOutcome::Waits).is_some() {
            Finding::error(
                Kind::Stall,
                format!("{} waited for the latch, and never should", case.call),
            )
            .detail(format!(
                "In the case {} ({}), it returned only once the latch let go.",
                case.name, case.detail
            ))
            .remedy(super::latch::SHOULD_NOT_WAIT)
            .evidence("cause", "waited-for-latch")
        } else if result.with(CallOutcome::Inconclusive).is_some() {
            Finding::setup("inconclusive", format!("no try of {} gave a clear answer", case.name))
                .remedy("Run it again on a quieter machine.")
        } else if by_name && result.with(CallOutcome::Unsupported).is_some() {
            super::latch::unsupported(&case.name)
        } else {
            return None;
        };
        Some(finding.call(&case.call).evidence("case", case.name.as_str()))
    };
    results.iter().filter_map(finding).collect()
}
