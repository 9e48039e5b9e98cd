//! The thin driver layer: one method, one driver call, each noted in the record.
//!
//! Handles are plain values that free nothing when dropped, so no call can hide
//! in a latch window. Only a worker may use this module's functions.

mod api;
mod code;
mod context;
mod device;
mod graph;
mod kernels;
mod memory;
mod module;
mod stream;

pub use api::{DRIVER_LIBRARY, init, load, version};
pub use code::{Code, Error, Result};
pub use context::{Context, Scheduling};
pub use device::Device;
pub use graph::{CaptureMode, Graph, GraphExec};
pub use kernels::{Kernels, LatchCell, Mapped, StampCell};
pub use memory::{DeviceMemory, HostMemory};
pub use module::{Library, Module, PTX};
pub use stream::{Event, HostFunction, Stream};
