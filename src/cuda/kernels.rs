//! The host's side of `kernels/streamdiag.cu`.

use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CUdeviceptr};

use super::api::{self, fetch};
use super::module::Function;
use super::{Result, Stream};
use crate::abi::clock;

#[repr(C)]
#[derive(Default)]
pub struct LatchCell {
    /// Latches with a ticket up to this one may end.
    pub release: AtomicU64,
    padding: [u64; 15],
    /// The ticket of the last latch that started.
    pub started: AtomicU64,
    /// Twice the ticket of the last latch that ended, plus 1 if it expired.
    pub ended: AtomicU64,
}

#[repr(C)]
#[derive(Default)]
pub struct StampCell {
    pub began_ns: AtomicU64,
    pub ended_ns: AtomicU64,
    pub ticket: AtomicU64,
}

/// A cell that both host and device see. It is never freed, since a free would wait.
pub struct Mapped<T: 'static> {
    pub host: &'static T,
    device: CUdeviceptr,
}

impl<T> Clone for Mapped<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Mapped<T> {}

impl<T: Default> Mapped<T> {
    /// Allocates in the primary context, which lasts as long as the worker.
    pub fn new() -> Result<Self> {
        let bytes = size_of::<T>();
        // SAFETY: the driver returns aligned memory of the size asked for, which is then filled.
        unsafe {
            let address =
                fetch(|address| api::cuMemHostAlloc(address, bytes, CU_MEMHOSTALLOC_DEVICEMAP))?;
            address.cast::<T>().write(T::default());
            let device = fetch(|device| api::cuMemHostGetDevicePointer_v2(device, address, 0))?;
            Ok(Self { host: &*address.cast(), device })
        }
    }
}

/// A launch with ticket 0 is a warm-up: such a latch ends at once.
#[derive(Clone, Copy)]
pub struct Kernels {
    latch: Function,
    stamp: Function,
    fault: Function,
}

impl Kernels {
    /// Looks the kernels up in a module or a library.
    pub fn find(function: impl Fn(&CStr) -> Result<Function>) -> Result<Self> {
        Ok(Self {
            latch: function(c"latch")?,
            stamp: function(c"stamp")?,
            fault: function(c"fault")?,
        })
    }

    pub fn latch(
        &self,
        stream: Stream,
        cell: Mapped<LatchCell>,
        ticket: u64,
        timeout: Duration,
    ) -> Result {
        self.latch.launch(stream, [cell.device, ticket, clock::nanos(timeout)])
    }

    #[inline]
    pub fn stamp(
        &self,
        stream: Stream,
        cell: Mapped<StampCell>,
        ticket: u64,
        work: Duration,
    ) -> Result {
        self.stamp.launch(stream, [cell.device, ticket, clock::nanos(work)])
    }

    /// Raises a device error, which the kernel module may log as an Xid.
    pub fn fault(&self, stream: Stream) -> Result {
        self.fault.launch(stream, [0; 3])
    }
}
