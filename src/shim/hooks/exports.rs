//! The symbols of the driver and of NCCL, as the shim defines them for programs that link to them.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::{Call, version_in};
use crate::hooks::arch::{enter, stub};
use crate::hooks::binding::Binding;

/// It starts with its binding, so that a stub's pointer to one is a pointer to both.
#[repr(C)]
pub struct Export {
    /// It has no address until the first call.
    pub bound: AtomicU64,
    pub name: &'static CStr,
    pub stub: extern "C" fn(),
}

impl Export {
    const fn new(call: Call, name: &'static str, suffix: &str, stub: extern "C" fn()) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { unreachable!() };
        let version = version_in(suffix);
        let per_thread = matches!(suffix.as_bytes(), [.., b'p', b't', _, _]);
        Self { bound: AtomicU64::new(Binding::driver(call, version, per_thread).0), name, stub }
    }

    pub fn binding(&self) -> Binding {
        Binding(self.bound.load(Relaxed))
    }

    pub fn named(name: &CStr) -> Option<&'static Self> {
        EXPORTS.iter().flat_map(|versions| *versions).copied().find(|export| export.name == name)
    }
}

macro_rules! export {
    ($($call:ident $(= $name:literal)?: $role:ident $(, ($since:literal, $count:expr, $stream:expr, [$($suffix:literal)*]))*;)*) => {
        static EXPORTS: &[&[&Export]] = &[$(export!(@versions $call name_of!($call $($name)?), $($($suffix)*)*),)*];
    };
    (@versions $call:ident $name:expr, $($suffix:literal)*) => {
        &[$({
            #[unsafe(naked)]
            #[unsafe(export_name = concat!($name, $suffix))]
            extern "C" fn symbol() {
                naked_asm!(stub!("0"), binding = sym EXPORT, enter = sym enter)
            }
            static EXPORT: Export =
                Export::new(Call::$call, concat!($name, $suffix, "\0"), $suffix, symbol);
            &EXPORT
        },)*]
    };
}

with_calls!(export);
