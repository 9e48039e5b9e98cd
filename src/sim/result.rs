//! The outcome of a simulated call.

use crate::abi::Code;
use crate::config::CONFIG;

pub type Result<T = ()> = std::result::Result<T, Code>;

/// The code for a handle whose object has ended. The real driver may damage its heap instead.
pub fn dead_handle(what: &str, code: Code) -> Code {
    if CONFIG.is_strict {
        eprintln!("the simulated driver was given {what} that has ended");
        std::process::abort();
    }
    code
}

impl Code {
    pub fn of(result: Result) -> Self {
        result.err().unwrap_or(Self::SUCCESS)
    }
}
