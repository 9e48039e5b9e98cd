//! Calls that the shim cannot follow, and that may end a handle or begin a capture.
//!
//! Once the program has found one, no handle is provably alive. So the shim places no more marks
//! and makes no more queries, and the report says why.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};

use super::querier;
use crate::abi::record::Process;
use crate::abi::unwrapped::may_end_or_capture;
use crate::calls::captures;
use crate::hooks::exports::Export;
use crate::hooks::objects::Object;
use crate::process::attach;

static FOUND: AtomicBool = AtomicBool::new(false);
/// The call may be found before the process has an area to name it in.
static NAME: [AtomicU8; 64] = [const { AtomicU8::new(0) }; 64];

#[inline]
pub fn any() -> bool {
    FOUND.load(SeqCst)
}

/// Whether a symbol is such a call.
pub fn is_suspect(symbol: &CStr) -> bool {
    may_end_or_capture(symbol.to_bytes()) && Export::named(symbol).is_none()
}

pub fn found(name: &[u8]) {
    querier::stop();
    if !FOUND.swap(true, SeqCst) {
        captures::ask_always();
        NAME.iter().zip(name).for_each(|(place, &byte)| place.store(byte, SeqCst));
        attach::process().into_iter().for_each(publish);
    }
}

/// Looks for such a call among those that an object is linked to.
pub fn look_in(object: &Object) {
    // SAFETY: the object is loaded, and only the names of its imports are read.
    let mut imports = unsafe { object.imports() };
    if let Some(import) = imports
        .find(|import| import.is_undefined && import.may_be_cuda() && is_suspect(import.name()))
    {
        found(import.name().to_bytes());
    }
}

pub fn publish(process: &Process) {
    if any() {
        let name = NAME.iter().map(|byte| byte.load(SeqCst)).take_while(|&byte| byte != 0);
        process.unknown_call.store(process.sites.arena.add_text(name).unwrap_or(0), Relaxed);
    }
}
