//! Parsers for the values that people type: durations, counts and names.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};

use crate::{names, units};

const LONGEST: Duration = Duration::from_secs(365 * 86_400);
const LARGEST: u64 = 1_000_000_000_000_000;

/// A duration, which may be zero. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase().replace(['µ', 'μ'], "u");
    if text.starts_with(['-', '−']) {
        return Err("a duration cannot be negative".into());
    }
    if text.contains(',') {
        return Err("a comma is ambiguous here; write 1.5 or 1500".into());
    }
    let too_long = || "that is longer than a year".to_owned();
    let duration = match text.strip_suffix('s').unwrap_or(&text).parse::<f64>() {
        Ok(seconds) if !seconds.is_nan() => {
            Duration::try_from_secs_f64(seconds).map_err(|_| too_long())?
        }
        _ => humantime::parse_duration(&text).map_err(|error| match error {
            humantime::DurationError::NumberOverflow => {
                "that is too long, or finer than a nanosecond".into()
            }
            _ => "expected seconds, or a number with a unit: 500us, 250ms, 1.5s, 10m, 1h 30m"
                .to_owned(),
        })?,
    };
    if duration > LONGEST { Err(too_long()) } else { Ok(duration) }
}

pub fn duration_from(shortest: Duration) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match duration(text)? {
        duration if duration < shortest => {
            Err(format!("it must be at least {}", units::duration(shortest)))
        }
        duration => Ok(duration),
    }
}

/// A whole number: `1000000`, `1_000_000`, `1,000,000`, `1e6`, `1M` or `500k`.
pub fn count(text: &str) -> Result<u64, String> {
    let expected =
        || "expected a whole number such as 1000000, 1,000,000, 1e6, 1M or 500k".to_owned();
    let text = text.trim().trim_start_matches('+').to_lowercase().replace('_', "");
    if text.starts_with(['-', '−']) {
        return Err("a count cannot be negative".into());
    }
    let suffixed = [('k', 3), ('m', 6), ('g', 9)]
        .into_iter()
        .find_map(|(suffix, zeros)| Some((text.strip_suffix(suffix)?, zeros)));
    let (number, zeros): (&str, u32) = match (suffixed, text.split_once('e')) {
        (Some(suffixed), _) => suffixed,
        (None, Some((number, exponent))) => (number, exponent.parse().map_err(|_| expected())?),
        (None, None) => (&text, 0),
    };
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    let digits = whole.replace(',', "") + fraction;
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(expected());
    }
    if let Some((first, groups)) = whole.split_once(',')
        && (zeros > 0
            || !(1..=3).contains(&first.len())
            || groups.split(',').any(|group| group.len() != 3))
    {
        return Err(
            "the comma is ambiguous; it may only separate thousands, as in 1,000,000".into()
        );
    }
    let zeros = zeros
        .checked_sub(fraction.len() as u32)
        .ok_or("it must be a whole number, with no decimal point")?;
    let count =
        digits.parse::<u64>().ok().and_then(|number| number.checked_mul(10u64.checked_pow(zeros)?));
    count.filter(|&count| count <= LARGEST).ok_or("that is more than 1e15".into())
}

pub fn positive_count(text: &str) -> Result<u64, String> {
    count_in(1..=LARGEST)(text)
}

pub fn count_in(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| match count(text)? {
        count if count < *range.start() => Err(format!("it must be at least {}", range.start())),
        count if count > *range.end() => {
            Err(format!("it must be at most {}", units::count(*range.end())))
        }
        count => Ok(count),
    }
}

/// Finds a name among `choices`, whatever its letter case, dashes and underscores.
pub fn choose<'a, T>(name: &str, choices: impl Iterator<Item = (&'a str, T)>) -> Result<T, String> {
    let mut known = Vec::new();
    for (choice, value) in choices {
        if names::key(choice) == names::key(name) {
            return Ok(value);
        }
        known.push(choice);
    }
    Err(format!(
        "no such name;{} the choices are {}",
        names::suggest(name, known.iter().copied()),
        known.join(", ")
    ))
}

/// A parser of our own whose choices still show in the help and the completions.
#[derive(Clone)]
pub struct Listed<T> {
    pub parse: fn(&str) -> Result<T, String>,
    pub choices: Vec<PossibleValue>,
}

impl<T: Clone + Send + Sync + 'static> TypedValueParser for Listed<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let parse = self.parse;
        StringValueParser::new().try_map(move |text| parse(&text)).parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.choices.iter().cloned()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, micros) in [
            ("10", 10_000_000),
            ("0.25", 250_000),
            (".5s", 500_000),
            ("500us", 500),
            ("500µs", 500),
            ("500μs", 500),
            ("250 ms", 250_000),
            ("0.5ms", 500),
            ("1.5s", 1_500_000),
            ("10M", 600_000_000),
            ("2h", 7_200_000_000),
            ("1h 30m", 5_400_000_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_micros(micros)), "{text}");
        }
    }

    #[test]
    fn counts_are_read_as_people_write_them() {
        for text in
            ["1000000", "1_000_000", "1,000,000", "1e6", "1E+6", "1M", "1000k", "0.001G", " 1m "]
        {
            assert_eq!(count(text), Ok(1_000_000), "{text}");
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (text, cause) in [
            ("1,5", "ambiguous"),
            ("-1", "negative"),
            ("1e30", "year"),
            ("inf", "year"),
            ("nan", "expected"),
            ("", "expected"),
        ] {
            assert!(duration(text).unwrap_err().contains(cause), "{text}");
        }
        for (text, cause) in [
            ("1,5", "ambiguous"),
            ("1,500k", "ambiguous"),
            ("1.000", "whole"),
            ("-1", "negative"),
            ("1e99", "more than"),
            ("k", "expected"),
        ] {
            assert!(count(text).unwrap_err().contains(cause), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_printed_count_reads_back(number in 0..=LARGEST) {
            prop_assert_eq!(count(&units::count(number)), Ok(number));
        }

        #[test]
        fn whatever_is_accepted_is_within_bounds(text in "[-0-9.,_ekmµsh ]{0,24}") {
            prop_assert!(count(&text).map_or(true, |count| count <= LARGEST));
            prop_assert!(duration(&text).map_or(true, |duration| duration <= LONGEST));
        }
    }
}
