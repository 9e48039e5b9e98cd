//! Collectors. They fill in evidence, and judge nothing.

pub mod attach;
pub mod dumps;
mod family;
mod helpers;
mod motion;
pub mod preload;
mod snapshot;
