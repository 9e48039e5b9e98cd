//! Driver calls to make while a latch holds a stream.

mod bench;
mod catalogue;
mod measure;
mod trial;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::abi::Call;
use crate::names;
use crate::probe::worker::protocol::Failure;
use crate::report::model::CallCase;
pub use bench::Bench;
pub use catalogue::CATALOGUE;
pub use measure::{Stage, run};
pub use trial::Trial;

/// One driver call, made in one particular way.
#[derive(Debug)]
pub struct Case {
    pub name: &'static str,
    pub call: Call,
    /// The runtime API's name for the call, where it has one.
    pub runtime: Option<&'static str>,
    /// How the call is made.
    pub detail: &'static str,
    /// What to do instead, should it wait.
    pub alternative: Option<&'static str>,
    /// Whether CUDA promises that the call does not wait.
    pub never_waits: bool,
    set_up: fn(&Bench) -> Result<Trial, Failure>,
}

impl Case {
    /// Does everything that must happen before the window opens.
    pub fn prepare(&self, bench: &Bench) -> Result<Trial, Failure> {
        Trial::or_unsupported((self.set_up)(bench))
    }

    /// The cases that a user means by the name of a case, a driver call or a runtime call.
    ///
    /// A function's name selects the case that is named after it, or else all its cases.
    pub fn select(name: &str) -> Result<Vec<&'static Self>, String> {
        let wanted = names::key(name);
        let suffixes = ["ptsz", "ptds", "v2"];
        let wanted = suffixes
            .iter()
            .fold(wanted.as_str(), |rest, end| rest.strip_suffix(end).unwrap_or(rest));
        let is_namesake =
            |case: &&Self| names::key(case.call.name()) == format!("cu{}", names::key(case.name));

        let cases: Vec<_> =
            CATALOGUE.iter().filter(|case| case.names().any(|n| names::key(n) == wanted)).collect();
        if cases.is_empty() {
            let hint = names::suggest(name, CATALOGUE.iter().flat_map(Self::names));
            return Err(format!(
                "no such call;{hint} `gpu-streamdiag calls --list` names them all"
            ));
        }
        let namesakes: Vec<_> = cases.iter().copied().filter(is_namesake).collect();
        Ok(if namesakes.is_empty() { cases } else { namesakes })
    }

    pub fn frees(&self) -> bool {
        matches!(self.call, Call::MemFree | Call::MemFreeHost | Call::MemHostUnregister)
    }

    pub fn frees_in_stream(&self) -> bool {
        self.call == Call::MemFreeAsync
    }

    pub fn describe(&self) -> CallCase {
        CallCase {
            name: self.name.into(),
            call: self.call.to_string(),
            runtime_call: self.runtime.map(Into::into),
            detail: self.detail.into(),
            alternative: self.alternative.map(Into::into),
            must_not_wait: self.never_waits,
        }
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name, self.call.name()].into_iter().chain(self.runtime)
    }
}

impl Serialize for Case {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for &'static Case {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        CATALOGUE
            .iter()
            .find(|case| case.name == name)
            .ok_or_else(|| serde::de::Error::custom("no such case"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(name: &str) -> Vec<&'static str> {
        Case::select(name).unwrap().iter().map(|case| case.name).collect()
    }

    #[test]
    fn every_spelling_of_a_call_selects_the_same_case() {
        for name in ["cudaFree", "cuMemFree", "cuMemFree_v2", "mem-free", "MEM_FREE"] {
            assert_eq!(selected(name), ["mem-free"], "{name}");
        }
    }

    #[test]
    fn every_case_can_be_selected_alone() {
        for case in CATALOGUE {
            assert_eq!(selected(case.name), [case.name]);
        }
    }

    #[test]
    fn a_function_with_no_namesake_selects_all_its_cases() {
        assert_eq!(selected("cudaMemcpy"), ["memcpy-htod", "memcpy-dtoh", "memcpy-dtod"]);
    }

    #[test]
    fn a_typo_gets_a_suggestion() {
        assert!(Case::select("cudaFre").unwrap_err().contains("did you mean `cudaFree`?"));
    }
}
