//! Device and host memory, and copies between them.
//!
//! Rust code never reads these buffers: they exist to be copied and freed.

use std::ffi::c_void;

use cudarc::driver::sys::{CUdeviceptr, CUmemoryPool};

use super::api::{self, fetch};
use super::{Device, Result, Stream};

#[derive(Clone, Copy, Debug)]
pub struct DeviceMemory {
    address: CUdeviceptr,
    bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct HostMemory {
    address: usize,
    bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Pool(CUmemoryPool);

impl DeviceMemory {
    pub const NULL: Self = Self { address: 0, bytes: 0 };

    pub fn allocate(bytes: usize) -> Result<Self> {
        // SAFETY: the pointer is to a live integer.
        let address = fetch(|address| unsafe { api::cuMemAlloc_v2(address, bytes) })?;
        Ok(Self { address, bytes })
    }

    pub fn allocate_async(bytes: usize, stream: Stream) -> Result<Self> {
        // SAFETY: the pointer is to a live integer.
        let address = fetch(|address| unsafe { api::cuMemAllocAsync(address, bytes, stream.0) })?;
        Ok(Self { address, bytes })
    }

    /// The first `bytes` of this buffer.
    pub fn first(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.min(bytes), ..self }
    }

    pub fn free(self) -> Result {
        // SAFETY: the driver checks the address.
        unsafe { api::cuMemFree_v2(self.address) }
    }

    pub fn free_async(self, stream: Stream) -> Result {
        // SAFETY: the driver checks the address.
        unsafe { api::cuMemFreeAsync(self.address, stream.0) }
    }

    /// The free and the total memory of the current context's device.
    pub fn available() -> Result<[usize; 2]> {
        // SAFETY: both pointers are within the live array.
        fetch(|both: *mut [usize; 2]| unsafe {
            api::cuMemGetInfo_v2(both.cast(), both.cast::<usize>().add(1))
        })
    }

    pub fn fill(self) -> Result {
        // SAFETY: the size is that of the allocation.
        unsafe { api::cuMemsetD8_v2(self.address, 0, self.bytes) }
    }

    pub fn copy_to(self, to: Self) -> Result {
        // SAFETY: the size fits both allocations.
        unsafe { api::cuMemcpyDtoD_v2(to.address, self.address, self.bytes.min(to.bytes)) }
    }

    pub fn upload(self, from: HostMemory) -> Result {
        // SAFETY: the size fits both buffers.
        unsafe { api::cuMemcpyHtoD_v2(self.address, from.pointer(), self.bytes.min(from.bytes)) }
    }

    pub fn download(self, to: HostMemory) -> Result {
        // SAFETY: the size fits both buffers.
        unsafe { api::cuMemcpyDtoH_v2(to.pointer(), self.address, self.bytes.min(to.bytes)) }
    }

    pub fn upload_async(self, from: HostMemory, stream: Stream) -> Result {
        let bytes = self.bytes.min(from.bytes);
        // SAFETY: the size fits both buffers.
        unsafe { api::cuMemcpyHtoDAsync_v2(self.address, from.pointer(), bytes, stream.0) }
    }

    pub fn download_async(self, to: HostMemory, stream: Stream) -> Result {
        let bytes = self.bytes.min(to.bytes);
        // SAFETY: the size fits both buffers.
        unsafe { api::cuMemcpyDtoHAsync_v2(to.pointer(), self.address, bytes, stream.0) }
    }
}

impl HostMemory {
    /// Ordinary memory, which lasts for the life of the process.
    pub fn pageable(bytes: usize) -> Self {
        Self { address: vec![0u8; bytes].leak().as_mut_ptr() as usize, bytes }
    }

    pub fn pinned(bytes: usize) -> Result<Self> {
        // SAFETY: the pointer is to a live pointer.
        let address = fetch(|address| unsafe { api::cuMemAllocHost_v2(address, bytes) })?;
        Ok(Self { address: address as usize, bytes })
    }

    /// The first `bytes` of this buffer.
    pub fn first(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.min(bytes), ..self }
    }

    /// Frees pinned memory.
    pub fn free(self) -> Result {
        // SAFETY: the driver checks the address.
        unsafe { api::cuMemFreeHost(self.pointer()) }
    }

    pub fn register(self) -> Result {
        // SAFETY: the size is that of the buffer.
        unsafe { api::cuMemHostRegister_v2(self.pointer(), self.bytes, 0) }
    }

    pub fn unregister(self) -> Result {
        // SAFETY: the driver checks the address.
        unsafe { api::cuMemHostUnregister(self.pointer()) }
    }

    fn pointer(self) -> *mut c_void {
        self.address as *mut c_void
    }
}

impl Device {
    pub fn default_pool(self) -> Result<Pool> {
        // SAFETY: the pointer is to a live handle.
        fetch(|pool| unsafe { api::cuDeviceGetDefaultMemPool(pool, self.0) }).map(Pool)
    }
}

impl Pool {
    /// Gives all unused memory back to the system.
    pub fn trim(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuMemPoolTrimTo(self.0, 0) }
    }
}
