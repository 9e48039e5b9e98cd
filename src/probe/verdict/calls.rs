//! The findings of `calls`. A call that waits is how CUDA behaves, unless it is promised not to.

use crate::report::model::{CallOutcome, CallResult, Cause, Finding, Kind};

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
            .cause(Cause::WaitedForLatch)
        } else if result.with(CallOutcome::Inconclusive).is_some() {
            Finding::setup(
                Cause::Inconclusive,
                format!("no try of {} gave a clear answer", case.name),
            )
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::model::Verdict;

    #[test]
    fn a_case_with_no_clear_answer_is_no_pass() {
        let verdict = |outcome| {
            let result = json!({
                "name": "mem-free", "call": "cuMemFree", "detail": "", "must_not_wait": false,
                "non_blocking": { "outcome": "waits" }, "blocking": { "outcome": outcome },
            });
            let found = findings(&[serde_json::from_value(result).unwrap()], false);
            Verdict::of(&found, false, false)
        };
        assert_eq!(["waits", "inconclusive"].map(verdict), [Verdict::Pass, Verdict::Error]);
    }
}
