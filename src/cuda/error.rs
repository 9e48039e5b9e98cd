//! A driver call that did not succeed.

use serde::{Deserialize, Serialize};

use crate::abi::{Call, Code};

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{call} returned {code}")]
pub struct Error {
    pub call: Call,
    pub code: Code,
}

impl Code {
    pub fn of<T>(result: &Result<T>) -> Self {
        result.as_ref().err().map_or(Self::SUCCESS, |error| error.code)
    }
}
