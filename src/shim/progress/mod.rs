//! The shim's own calls to the driver, which show how far the GPU has come.

pub mod driver;
pub mod end_events;
pub mod marks;
pub mod owners;
pub mod pages;
pub mod querier;
pub mod room;
pub mod unknown;
