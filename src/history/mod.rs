//! Folding what the collectors saw into evidence. Everything here is pure: no I/O, and no clock.

pub mod progress;
