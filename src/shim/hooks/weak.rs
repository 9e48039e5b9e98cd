//! Undoing weak references to a driver that is not there.
//!
//! A program may test a weak `cuInit` for null to learn whether it has a driver, and the loader
//! has by now bound that reference to the shim.

use crate::hooks::exports::Export;
use crate::hooks::objects::{self, Object};
use crate::process::sys;

pub fn unbind() {
    sys::keeping_errno(|| {
        objects::find(|object| {
            unbind_in(object);
            false
        })
    });
}

fn unbind_in(object: &Object) {
    // SAFETY: the loader has loaded and relocated the object.
    unsafe {
        for import in object.imports().take_while(|import| !import.is_in_plt) {
            if import.is_weak
                && import.may_be_cuda()
                && let Some(export) = Export::named(import.name())
                && import.place.read_unaligned() == export.stub as usize
                && export.hidden_from(import.place as usize).is_none()
            {
                sys::dlerror();
                object.write(import.place, 0);
            }
        }
    }
}
