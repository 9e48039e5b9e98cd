//! Tests of the real binary, on the simulated driver.

mod arguments;
mod calls;
mod campaign;
mod causes;
mod check;
mod compare;
mod dumps;
mod escaping;
mod formats;
mod hazards;
mod health;
mod latch;
mod mishap;
mod outputs;
mod reader;
mod report;
mod saved;
mod setup;
mod signals;
mod soak;
mod support;
mod watch;
