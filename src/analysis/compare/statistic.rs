//! How far a time lies from those of its peers, by a measure that outliers cannot shift.

/// Makes the median absolute deviation of normal data equal to its standard deviation.
const TO_SIGMA: f64 = 1.4826;
/// Peers that agree more closely than this would make a trifle look enormous.
const LEAST_SPREAD: f64 = 0.02;
/// With fewer values, there is no majority to differ from.
pub const FEWEST_PEERS: usize = 3;
/// The usual bound for a modified z-score.
pub const OUTLYING: f64 = 3.5;

/// Times vary by factors, so all of this is on their logarithms.
pub struct Peers {
    pub median: f64,
    spread: f64,
}

impl Peers {
    /// The values must be positive.
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        (values.len() >= FEWEST_PEERS).then(|| {
            let median = middle(&mut values);
            values.iter_mut().for_each(|value| *value = (*value / median).ln().abs());
            Self { median, spread: (TO_SIGMA * middle(&mut values)).max(LEAST_SPREAD) }
        })
    }

    /// Positive for a value above the median.
    pub fn score(&self, value: f64) -> f64 {
        (value / self.median).ln() / self.spread
    }
}

/// The lower median, in linear time.
fn middle(values: &mut [f64]) -> f64 {
    *values.select_nth_unstable_by((values.len() - 1) / 2, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outliers_do_not_hide_one_another() {
        let peers = Peers::of(vec![9.0, 9.5, 10.0, 10.5, 11.0, 30.0, 9e3, 9e6]).unwrap();
        assert_eq!(peers.median, 10.5);
        assert!(peers.score(30.0) > OUTLYING && peers.score(11.0) < 1.0 && peers.score(1.0) < 0.0);
    }

    #[test]
    fn equal_peers_give_a_finite_score_and_two_give_none() {
        assert!(Peers::of(vec![9.0; 5]).unwrap().score(9.1) < 1.0);
        assert!(Peers::of(vec![9.0, 90.0]).is_none());
    }
}
