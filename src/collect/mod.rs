//! Collectors. They fill in evidence, and judge nothing.

pub mod dumps;
mod family;
mod helpers;
pub mod preload;
mod snapshot;
