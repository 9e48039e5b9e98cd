//! How a program's calls reach the shim: its symbols, stubs and look-ups.

pub mod arch;
pub mod binding;
pub mod exports;
pub mod getter;
pub mod imports;
pub mod lookup;
pub mod objects;
pub mod opened;
pub mod weak;
