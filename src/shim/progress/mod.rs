//! The shim's own calls to the driver, which show how far the GPU has come.

pub mod driver;
pub mod end_events;
pub mod marks;
pub mod querier;
