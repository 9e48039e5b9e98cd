//! What the tool shares with the two libraries that it embeds. They compile this folder too, so it
//! uses only what `core` has.

mod call;
pub mod clock;
mod code;
mod in_flight;
pub mod rank;
#[macro_use]
pub mod record;
pub mod scenario;

pub use call::Call;
pub use code::Code;
pub use in_flight::InFlight;
