//! The thin driver layer: one method, one driver call, each noted in the record.
//!
//! Handles are plain values that free nothing when dropped, so no call can hide
//! in a latch window. Only a worker may use this module's functions.

mod api;
mod context;
mod device;
mod error;
mod graph;
mod kernels;
mod memory;
mod module;
mod slot;
mod stream;

use crate::abi::Code;
pub use crate::abi::DRIVER_LIBRARY;
pub use api::{init, load, version};
pub use context::{Context, Scheduling};
pub use device::Device;
pub use error::{Error, Result};
pub use graph::{CaptureMode, Graph, GraphExec};
pub use kernels::{Kernels, LatchCell, Mapped, StampCell};
pub use memory::{DeviceMemory, HostMemory};
pub use module::{Library, Module, PTX};
pub use slot::{Awaited, Slot, ThreadView};
pub use stream::{Event, HostFunction, Stream};
