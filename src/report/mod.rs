//! The report, and each format that it is written in.

mod destination;
pub mod json;
pub mod model;
pub mod output;
pub mod text;
pub mod view;
