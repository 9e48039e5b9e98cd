//! Deciding by cause whether a call waits: hold for a while, and hold longer when in doubt.

use std::time::Duration;

use super::hold::Timing;
use crate::probe::worker::protocol::Failure;

/// Longer than all but a few calls take when they do not wait.
const FIRST_HOLD: Duration = Duration::from_millis(20);
const MOST_TRIES: usize = 7;
/// A call that outlasts this many holds without following them is slow.
const MOST_UNRELATED: usize = 2;

/// The answer, with the try that settled it.
pub struct Decision<T> {
    pub waits: bool,
    pub timing: Timing,
    pub noted: T,
}

/// One try: the call's timing and whatever else was noted, or none if the try was spoiled.
pub type Try<T> = Result<Option<(Timing, T)>, Failure>;

/// Calls `try_with` with a length of hold until the answer is clear, or gives none.
pub fn decide<T>(
    mut try_with: impl FnMut(Duration) -> Try<T>,
) -> Result<Option<Decision<T>>, Failure> {
    let (mut hold, mut previous, mut unrelated) = (FIRST_HOLD, None::<Timing>, 0);
    for _ in 0..MOST_TRIES {
        let Some((timing, noted)) = try_with(hold)? else {
            hold += FIRST_HOLD;
            continue;
        };
        let decision = |waits| Ok(Some(Decision { waits, timing, noted }));
        let Some(held) = timing.let_go_after else { return decision(false) };
        if let Some(previous) = previous {
            let follows = previous.follows_the_latch(&timing);
            // A call that waits has the same work left after each release.
            if follows && previous.tail().abs_diff(timing.tail()) < held / 3 {
                return decision(true);
            }
            unrelated += usize::from(!follows);
            if unrelated == MOST_UNRELATED {
                return decision(false);
            }
        }
        (hold, previous) = (timing.second_hold(), Some(timing));
    }
    Ok(None)
}

/// Whether a hold is the first, which most calls do not outlast.
pub fn is_first(hold: Duration) -> bool {
    hold == FIRST_HOLD
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Decides about a call whose duration, in milliseconds, depends on the try and the hold.
    fn verdict(duration_ms: impl Fn(usize, u64) -> u64) -> Option<bool> {
        let mut tries = 0..;
        let decision = decide(|hold| {
            let duration =
                Duration::from_millis(duration_ms(tries.next().unwrap(), hold.as_millis() as u64));
            Ok(Some((
                Timing { duration, let_go_after: Some(hold).filter(|&hold| duration >= hold) },
                (),
            )))
        });
        decision.unwrap().map(|decision| decision.waits)
    }

    #[test]
    fn a_call_that_ends_with_each_hold_waits() {
        assert_eq!(verdict(|_, hold| hold + 1), Some(true));
        assert_eq!(verdict(|attempt, hold| hold + if attempt == 0 { 600 } else { 1 }), Some(true));
    }

    #[test]
    fn a_slow_call_does_not_wait_however_slow() {
        for ms in [0, 21, 300, 901, 5000] {
            assert_eq!(verdict(|_, _| ms), Some(false), "{ms} ms");
        }
    }

    #[test]
    fn a_call_on_a_loaded_machine_does_not_wait() {
        assert_eq!(verdict(|attempt, _| [21, 150, 3][attempt]), Some(false));
    }

    #[test]
    fn spoiled_tries_give_no_answer() {
        assert!(decide::<()>(|_| Ok(None)).unwrap().is_none());
    }
}
