//! The driver's symbols, as the shim defines them for programs that link to the driver.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::abi::{Call, version_in};
use crate::arch::{enter, stub};
use crate::binding::Binding;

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
        EXPORTS.iter().copied().find(|export| export.name == name)
    }
}

macro_rules! export {
    ($($call:ident: $role:ident $(, ($since:literal, $count:expr, $stream:expr, [$($suffix:literal)*]))*;)*) => {
        static EXPORTS: &[&Export] = &[$($($({
            #[unsafe(naked)]
            #[unsafe(export_name = concat!("cu", stringify!($call), $suffix))]
            extern "C" fn symbol() {
                naked_asm!(stub!("0"), binding = sym EXPORT, enter = sym enter)
            }
            static EXPORT: Export = Export::new(
                Call::$call,
                concat!("cu", stringify!($call), $suffix, "\0"),
                $suffix,
                symbol,
            );
            &EXPORT
        },)*)*)*];
    };
}

with_calls!(export);
