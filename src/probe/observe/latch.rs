//! The statistics of a series of latch windows.

use super::timings::Timings;
use crate::abi::clock;
use crate::probe::experiments::latch::{Seen, Timed};
use crate::probe::verdict::contract;
use crate::report::model::{
    CheckStatus, ContractCheck, HostCall, LatchRun, LatchStall, StallCause,
};
use crate::units;

#[derive(Default)]
pub struct LatchTally {
    pub repeats: u64,
    expiries: u64,
    contract: Vec<ContractCheck>,
    host_calls: Vec<HostCall>,
    stalls: Vec<LatchStall>,
    unsupported: Vec<String>,
    start: Timings,
    release: Timings,
}

impl LatchTally {
    pub fn add(&mut self, seen: Seen) {
        self.repeats = seen.repeat;
        self.expiries += u64::from(seen.expired);
        self.start.add(clock::nanos(seen.start_latency));
        if let Some(latency) = seen.release_latency {
            self.release.add(clock::nanos(latency));
        }
        for check in contract::judge(&seen) {
            self.add_check(check);
        }
        for timed in &seen.calls {
            self.add_call(timed);
            if let Some(cause) = timed.stall {
                self.add_stall(timed, cause, &seen);
            }
        }
        for case in seen.unsupported {
            if !self.unsupported.contains(&case) {
                self.unsupported.push(case);
            }
        }
    }

    fn add_check(&mut self, check: ContractCheck) {
        let Some(known) = self.contract.iter_mut().find(|known| known.name == check.name) else {
            return self.contract.push(check);
        };
        match check.status {
            CheckStatus::Passed => known.passed += 1,
            CheckStatus::Violated => known.violated += 1,
            CheckStatus::Inconclusive => known.inconclusive += 1,
        }
        if check.status > known.status {
            (known.status, known.expected, known.observed) =
                (check.status, check.expected, check.observed);
        }
    }

    fn add_call(&mut self, timed: &Timed) {
        let us = units::to_micros(timed.timing.duration);
        match self.host_calls.iter_mut().find(|known| known.step == timed.step) {
            Some(known) => {
                known.count += 1;
                known.total_us += us;
                known.max_us = known.max_us.max(us);
            }
            None => {
                let (step, call) = (timed.step.clone(), timed.call.to_string());
                self.host_calls.push(HostCall { step, call, count: 1, total_us: us, max_us: us });
            }
        }
    }

    fn add_stall(&mut self, timed: &Timed, cause: StallCause, seen: &Seen) {
        let stall = LatchStall {
            step: timed.step.clone(),
            call: timed.call.to_string(),
            cause,
            count: 1,
            repeat: seen.repeat,
            duration_ms: units::to_millis(timed.timing.duration),
            let_go_after_ms: timed.timing.let_go_after.map(units::to_millis),
            expired: seen.expired,
        };
        match self.stalls.iter_mut().find(|known| known.step == stall.step && known.cause == cause)
        {
            Some(known) if stall.duration_ms > known.duration_ms => {
                *known = LatchStall { count: known.count + 1, ..stall }
            }
            Some(known) => known.count += 1,
            None => self.stalls.push(stall),
        }
    }

    pub fn summary(&self, device: &str) -> Option<LatchRun> {
        (self.repeats > 0).then(|| LatchRun {
            device: device.into(),
            repeats_completed: self.repeats,
            expiries: self.expiries,
            contract: self.contract.clone(),
            host_calls: self.host_calls.clone(),
            stalls: self.stalls.clone(),
            unsupported: self.unsupported.clone(),
            start_latency: self.start.latency(),
            release_latency: self.release.latency(),
        })
    }
}
