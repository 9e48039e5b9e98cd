//! `cuCtxGetCurrent`, which is noted only in a child that was forked after `cuInit`.
//!
//! There it is the call at which the CUDA runtime gives up. Anywhere else it is made several times
//! for each launch, and costs one jump.

use std::arch::naked_asm;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::abi::Call;
use crate::hooks::binding::Binding;

static TARGET: AtomicUsize = AtomicUsize::new(0);

#[unsafe(naked)]
extern "C" fn jump() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("jmp [rip + {target}]", target = sym TARGET);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("adrp x16, {target}; ldr x16, [x16, :lo12:{target}]; br x16", target = sym TARGET);
}

/// What to hand out in place of the driver's function.
pub fn stand_in(function: usize) -> usize {
    let known = TARGET.compare_exchange(0, function, Relaxed, Relaxed).err();
    let is_target = function != 0 && known.is_none_or(|known| known == function);
    if is_target { jump as *const () as usize } else { function }
}

pub fn start_noting() {
    if let Some(stub) =
        Binding::driver(Call::CtxGetCurrent, 1, false).stub_for(TARGET.load(Relaxed))
    {
        TARGET.store(stub, Relaxed);
    }
}
