//! Streams, events and host functions.

use std::ffi::c_void;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUstream, CUstream_flags};

use super::api::{self, fetch};
use super::{Code, Result};

#[derive(Clone, Copy, Debug)]
pub struct Stream(pub(super) CUstream);

#[derive(Clone, Copy, Debug)]
pub struct Event(CUevent);

// SAFETY: a handle is only a name, and the driver is thread-safe.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}
// SAFETY: as above.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

/// Something to run on the driver's thread. It must make no driver call.
pub trait HostFunction: Sync {
    fn run(&self);
}

impl<F: Fn() + Sync> HostFunction for F {
    fn run(&self) {
        self();
    }
}

/// Turns a query's NOT_READY into `false`.
#[inline]
fn ready(query: Result) -> Result<bool> {
    match query {
        Err(error) if error.code == Code::NOT_READY => Ok(false),
        other => other.map(|()| true),
    }
}

impl Stream {
    /// The default stream, which takes turns with every blocking stream.
    pub const LEGACY: Self = Self(std::ptr::null_mut());

    pub fn non_blocking() -> Result<Self> {
        Self::create(CUstream_flags::CU_STREAM_NON_BLOCKING)
    }

    pub fn blocking() -> Result<Self> {
        Self::create(CUstream_flags::CU_STREAM_DEFAULT)
    }

    fn create(flags: CUstream_flags) -> Result<Self> {
        // SAFETY: the pointer is to a live handle.
        fetch(|stream| unsafe { api::cuStreamCreate(stream, flags as u32) }).map(Self)
    }

    pub fn destroy(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuStreamDestroy_v2(self.0) }
    }

    #[inline]
    pub fn query(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuStreamQuery(self.0) }
    }

    #[inline]
    pub fn is_idle(self) -> Result<bool> {
        ready(self.query())
    }

    #[inline]
    pub fn synchronize(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuStreamSynchronize(self.0) }
    }

    /// Queues `function` to run on the driver's thread.
    #[inline]
    pub fn launch_host_function<F: HostFunction>(self, function: &'static F) -> Result {
        unsafe extern "C" fn run<F: HostFunction>(function: *mut c_void) {
            // SAFETY: the pointer came from the `'static` reference below.
            unsafe { (*function.cast::<F>()).run() }
        }
        let data = std::ptr::from_ref(function).cast_mut().cast();
        // SAFETY: `run` gets the type of data that it expects.
        unsafe { api::cuLaunchHostFunc(self.0, Some(run::<F>), data) }
    }
}

impl Event {
    pub fn timed() -> Result<Self> {
        Self::create(CUevent_flags::CU_EVENT_DEFAULT)
    }

    pub fn untimed() -> Result<Self> {
        Self::create(CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    fn create(flags: CUevent_flags) -> Result<Self> {
        // SAFETY: the pointer is to a live handle.
        fetch(|event| unsafe { api::cuEventCreate(event, flags as u32) }).map(Self)
    }

    pub fn destroy(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuEventDestroy_v2(self.0) }
    }

    #[inline]
    pub fn record(self, stream: Stream) -> Result {
        // SAFETY: both handles came from the driver.
        unsafe { api::cuEventRecord(self.0, stream.0) }
    }

    #[inline]
    pub fn query(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuEventQuery(self.0) }
    }

    #[inline]
    pub fn is_complete(self) -> Result<bool> {
        ready(self.query())
    }

    pub fn synchronize(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuEventSynchronize(self.0) }
    }

    /// The milliseconds from this event to `end`. It waits for neither.
    #[inline]
    pub fn elapsed_ms(self, end: Self) -> Result<f32> {
        // SAFETY: the pointer is to a live float, and both handles came from the driver.
        fetch(|ms| unsafe { api::cuEventElapsedTime(ms, self.0, end.0) })
    }
}
