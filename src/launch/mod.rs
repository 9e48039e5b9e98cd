//! Running the user's program: its libraries, its signals and its end.

mod descriptors;
pub mod libraries;
pub mod program;
pub mod relay;
