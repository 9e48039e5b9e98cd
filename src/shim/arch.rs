//! The machine code: stubs that lead to one wrapper, and a `dlsym` that leaves no frame behind.
//!
//! No wrapped call takes a floating-point argument, or more than [`WORDS`] words. So one wrapper
//! that passes that many words on has the right signature for every version of every call.

use std::arch::naked_asm;
use std::ffi::c_long;

use crate::binding::{POOL, POOL_SIZE};
use crate::record::watched::Registers;
use crate::{call, lookup};

pub const WORDS: usize = 14;
pub type Arguments = [u64; WORDS];
/// The size of each stub in [`thunks`].
pub const THUNK_BYTES: usize = 12;

const X86: bool = cfg!(target_arch = "x86_64");
const IN_REGISTERS: usize = if X86 { 6 } else { 8 };
pub const SYS_GETTID: c_long = if X86 { 186 } else { 178 };
pub const OLDEST_GLIBC: &std::ffi::CStr = if X86 { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

/// The stack as [`enter`] leaves it, up into its caller's frame.
#[repr(C)]
pub struct Frame {
    in_registers: [u64; IN_REGISTERS],
    fp: u64,
    return_address: u64,
    on_stack: [u64; WORDS - IN_REGISTERS],
}

impl Frame {
    #[inline]
    pub fn arguments(&self) -> Arguments {
        std::array::from_fn(|index| match index.checked_sub(IN_REGISTERS) {
            None => self.in_registers[index],
            Some(index) => self.on_stack[index],
        })
    }

    #[inline]
    pub fn caller(&self) -> Registers {
        Registers { pc: self.return_address, sp: self.on_stack.as_ptr() as u64, fp: self.fp }
    }
}

/// # Safety
/// `function` must be a C function that these arguments suit.
#[inline]
pub unsafe fn invoke(function: usize, arguments: &Arguments) -> u32 {
    type W = u64;
    type Function = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> u32;
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = *arguments;
    // SAFETY: a C function ignores the arguments beyond its own.
    unsafe {
        std::mem::transmute::<usize, Function>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    }
}

/// The instructions that enter the wrapper with the binding at `{binding} + $offset`.
#[cfg(target_arch = "x86_64")]
macro_rules! stub {
    ($offset:literal) => {
        concat!("lea r11, [rip + {binding} + ", $offset, "]\n jmp {enter}")
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! stub {
    ($offset:literal) => {
        concat!(
            concat!("adrp x9, {binding} + ", $offset, "\n"),
            concat!("add x9, x9, :lo12:{binding} + ", $offset, "\n b {enter}")
        )
    };
}

pub(crate) use stub;

/// One stub for each binding of the pool.
#[unsafe(naked)]
pub extern "C" fn thunks() {
    naked_asm!(
        ".set .Lbinding, 0",
        ".rept {count}",
        stub!(".Lbinding"),
        ".set .Lbinding, .Lbinding + 8",
        ".endr",
        count = const POOL_SIZE,
        binding = sym POOL,
        enter = sym enter,
    )
}

/// Lays the arguments out as a [`Frame`], and calls the wrapper.
#[unsafe(naked)]
pub extern "C" fn enter() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "push r9; push r8; push rcx; push rdx; push rsi; push rdi",
        "mov rdi, r11; mov rsi, rsp; call {wrapper}",
        "leave; .cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        wrapper = sym call::wrapper,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "sub sp, sp, 80; .cfi_def_cfa_offset 80",
        "stp x29, x30, [sp, 64]; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "add x29, sp, 64",
        "stp x0, x1, [sp]; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]; stp x6, x7, [sp, 48]",
        "mov x0, x9; mov x1, sp; bl {wrapper}",
        "ldp x29, x30, [sp, 64]; add sp, sp, 80; .cfi_def_cfa_offset 0",
        "ret",
        ".cfi_endproc",
        wrapper = sym call::wrapper,
    );
}

/// The real `dlsym` takes the meaning of `RTLD_NEXT` from its return address, so whatever the
/// shim does not answer itself is passed on by a jump.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn dlsym() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        "sub rsp, 24; .cfi_def_cfa_offset 32",
        "mov [rsp], rdi; mov [rsp + 8], rsi; call {route}; mov rdi, [rsp]; mov rsi, [rsp + 8]",
        "add rsp, 24; .cfi_def_cfa_offset 8",
        "test rdx, rdx; jz 2f; jmp rdx",
        "2: ret",
        ".cfi_endproc",
        route = sym lookup::route,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "mov x2, x30",
        "stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24",
        "stp x0, x1, [sp, 16]; bl {route}; mov x16, x1; ldp x2, x1, [sp, 16]",
        "ldp x29, x30, [sp], 32; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
        "cbz x16, 2f; mov x0, x2; br x16",
        "2: ret",
        ".cfi_endproc",
        route = sym lookup::route,
    );
}
