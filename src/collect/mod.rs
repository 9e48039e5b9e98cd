//! Collectors. They fill in evidence, and judge nothing.

mod family;
mod helpers;
pub mod preload;
mod snapshot;
