//! What is noted about one call or callback.

use std::cell::UnsafeCell;

/// It is made of integers, so any bytes are a valid note.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Note {
    pub what: What,
    /// The call's number. A callback has that of the call which queued it.
    pub call: u32,
    pub code: u32,
    pub tid: u32,
    pub pthread: u64,
    pub began_ns: u64,
    pub ended_ns: u64,
    /// The pointer, context, event or host function concerned.
    pub object: u64,
    /// A size, a device, a capture mode or a host function's argument.
    pub extra: u64,
    pub stream: u64,
    /// The thread's current context, or zero if that is not known.
    pub context: u64,
    pub caller: Registers,
}

impl Note {
    /// Tells places in native code apart, as far as that goes without unwinding. A thread's
    /// descriptor lies just above its stack, so threads that take the same path agree on it.
    pub fn native_site(&self) -> u64 {
        let depth = self.pthread.wrapping_sub(self.caller.sp);
        self.caller.pc ^ depth.rotate_left(24) ^ u64::from(self.call) << 56
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct What(u32);

impl What {
    pub const CALL: Self = Self(0);
    /// A call whose failure is worth a finding.
    pub const FAILURE: Self = Self(1);
    /// Noted before the call, since the callback may run before the call returns.
    pub const QUEUEING: Self = Self(2);
    pub const CALLBACK_BEGAN: Self = Self(3);
    pub const CALLBACK: Self = Self(4);
}

/// Enough to unwind a stack from the place of a call, with no need to stop the thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// A note that one thread writes. Its reader learns from a counter whether it read a whole one.
#[repr(transparent)]
pub struct Shared(UnsafeCell<Note>);

// SAFETY: a torn note is still a valid one, and readers discard it.
unsafe impl Sync for Shared {}

impl Shared {
    #[inline]
    #[allow(dead_code, reason = "only the shim writes")]
    pub fn write(&self, note: &Note) {
        // SAFETY: no reference to the contents ever exists.
        unsafe { self.0.get().write(*note) }
    }

    pub fn read(&self) -> Note {
        // SAFETY: as above, and any bytes are a valid note.
        unsafe { self.0.get().read_volatile() }
    }
}
