//! The symbols of the driver and of NCCL, as the shim defines them for programs that link to them.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::abi::{Call, version_in};
use crate::hooks::arch::{enter, stub};
use crate::hooks::binding::Binding;

static ANY_LOCAL: AtomicBool = AtomicBool::new(false);

/// It starts with its binding, so that a stub's pointer to one is a pointer to both.
#[repr(C)]
pub struct Export {
    /// It has no address until the first call.
    pub bound: AtomicU64,
    pub name: &'static CStr,
    pub stub: extern "C" fn(),
    is_local: AtomicBool,
}

impl Export {
    const fn new(call: Call, name: &'static str, suffix: &str, stub: extern "C" fn()) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { unreachable!() };
        let version = version_in(suffix);
        let per_thread = matches!(suffix.as_bytes(), [.., b'p', b't', _, _]);
        let bound = AtomicU64::new(Binding::driver(call, version, per_thread).0);
        Self { bound, name, stub, is_local: AtomicBool::new(false) }
    }

    pub fn binding(&self) -> Binding {
        Binding(self.bound.load(Relaxed))
    }

    /// `is_local` says that the function is not in the global scope, and was found for one caller.
    pub fn bind(&self, binding: Binding, is_local: bool) {
        self.is_local.store(is_local, Relaxed);
        self.bound.store(binding.0, Relaxed);
        ANY_LOCAL.fetch_or(is_local, Relaxed);
    }

    /// Makes such exports find their functions again, since a new library may bring its own copy.
    pub fn unbind_local() {
        if ANY_LOCAL.swap(false, Relaxed) {
            let local = Self::all().filter(|export| export.is_local.load(Relaxed));
            local.for_each(|export| export.bound.store(export.binding().at(0).0, Relaxed));
        }
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        EXPORTS.iter().flat_map(|versions| *versions).copied()
    }

    pub fn named(name: &CStr) -> Option<&'static Self> {
        Self::all().find(|export| export.name == name)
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
