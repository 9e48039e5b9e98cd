//! Evidence.

mod calls;
