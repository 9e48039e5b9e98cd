//! Collectors. They fill in evidence, and judge nothing.

mod family;
mod helpers;
mod motion;
pub mod preload;
mod snapshot;
