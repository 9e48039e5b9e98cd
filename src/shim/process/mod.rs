//! The process's place in the record, and its life.

pub mod attach;
pub mod lifetime;
pub mod local;
pub mod sys;
