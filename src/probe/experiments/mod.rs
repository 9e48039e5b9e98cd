//! The experiments. They run in a worker, report what they see, and judge nothing.

pub mod calls;
mod decide;
pub mod hazards;
pub mod hold;
pub mod latch;
pub mod soak;
