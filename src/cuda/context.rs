//! Contexts.

use cudarc::driver::sys::{CUcontext, CUctx_flags, CUfunc_cache, CUlimit};

use super::api::{self, fetch};
use super::{Device, Result};

#[derive(Clone, Copy, Debug)]
pub struct Context(CUcontext);

// SAFETY: a handle is only a name, and the driver is thread-safe.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// How a thread waits inside the driver's synchronize calls.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Scheduling {
    Spin = CUctx_flags::CU_CTX_SCHED_SPIN as u32,
    Yield = CUctx_flags::CU_CTX_SCHED_YIELD as u32,
    Block = CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32,
}

impl Device {
    pub fn primary_context(self) -> Result<Context> {
        // SAFETY: the pointer is to a live handle.
        fetch(|context| unsafe { api::cuDevicePrimaryCtxRetain(context, self.0) }).map(Context)
    }

    /// Sets the scheduling of the primary context, active or not.
    pub fn set_scheduling(self, scheduling: Scheduling) -> Result {
        // SAFETY: the call takes no pointer.
        unsafe { api::cuDevicePrimaryCtxSetFlags_v2(self.0, scheduling as u32) }
    }

    /// Creates a context and pushes it on the calling thread's stack.
    pub fn create_context(self) -> Result<Context> {
        // SAFETY: the pointer is to a live handle.
        fetch(|context| unsafe { api::cuCtxCreate_v2(context, 0, self.0) }).map(Context)
    }
}

impl Context {
    pub fn make_current(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuCtxSetCurrent(self.0) }
    }

    pub fn push(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuCtxPushCurrent_v2(self.0) }
    }

    pub fn pop() -> Result<Self> {
        // SAFETY: the pointer is to a live handle.
        fetch(|context| unsafe { api::cuCtxPopCurrent_v2(context) }).map(Self)
    }

    /// Destroys a context from `create_context`, and pops it if it is current.
    pub fn destroy(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuCtxDestroy_v2(self.0) }
    }

    pub fn synchronize() -> Result {
        // SAFETY: the call takes no argument.
        unsafe { api::cuCtxSynchronize() }
    }

    pub fn stack_limit() -> Result<usize> {
        // SAFETY: the pointer is to a live integer.
        fetch(|bytes| unsafe { api::cuCtxGetLimit(bytes, CUlimit::CU_LIMIT_STACK_SIZE) })
    }

    pub fn set_stack_limit(bytes: usize) -> Result {
        // SAFETY: the call takes no pointer.
        unsafe { api::cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, bytes) }
    }

    pub fn prefer_l1_cache(prefer: bool) -> Result {
        use CUfunc_cache::{CU_FUNC_CACHE_PREFER_L1, CU_FUNC_CACHE_PREFER_NONE};
        let config = if prefer { CU_FUNC_CACHE_PREFER_L1 } else { CU_FUNC_CACHE_PREFER_NONE };
        // SAFETY: the call takes no pointer.
        unsafe { api::cuCtxSetCacheConfig(config) }
    }
}
