//! What the tool shares with the two libraries that it embeds. They compile this folder too, so it
//! uses only what `core` has.

#![allow(dead_code, reason = "the tool, the shim and the simulated driver each use a part")]

#[macro_use]
mod table;
mod call;
pub mod clock;
mod code;
mod in_flight;
pub mod installed;
pub mod python;
pub mod rank;
pub mod record;
pub mod scenario;
pub mod unwrapped;

pub use call::{Call, Role};
#[allow(unused_imports, reason = "only the shim reads arguments")]
pub use call::{KNOWN_CUDA_VERSION, Signature, StreamArgument, Transfer, version_in};
pub use code::Code;
pub use in_flight::InFlight;

/// The name under which applications load the driver.
pub const DRIVER_LIBRARY: &str = "libcuda.so.1";
pub const SHIM_NAME: &str = "libgpu-streamdiag-shim.so";
