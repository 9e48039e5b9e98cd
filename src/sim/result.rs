//! The outcome of a simulated call.

use crate::abi::Code;

pub type Result<T = ()> = std::result::Result<T, Code>;

impl Code {
    pub fn of(result: Result) -> Self {
        result.err().unwrap_or(Self::SUCCESS)
    }
}
