//! Tests of the real binary, on the simulated driver.

mod arguments;
mod check;
mod formats;
mod latch;
mod outputs;
mod setup;
mod signals;
mod soak;
mod support;
