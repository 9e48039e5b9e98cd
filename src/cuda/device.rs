//! Devices and their properties.

use std::ffi::{CStr, c_char, c_int};

use cudarc::driver::sys::{CUdevice, CUdevice_attribute};

use super::Result;
use super::api::{self, fetch};

#[derive(Clone, Copy, Debug)]
pub struct Device(pub(super) CUdevice);

impl Device {
    pub fn count() -> Result<u32> {
        // SAFETY: the pointer is to a live integer.
        fetch(|count| unsafe { api::cuDeviceGetCount(count) }).map(|count| count.max(0) as u32)
    }

    pub fn get(index: u32) -> Result<Self> {
        // SAFETY: the pointer is to a live integer.
        fetch(|device| unsafe { api::cuDeviceGet(device, index as c_int) }).map(Self)
    }

    pub fn name(self) -> Result<String> {
        // SAFETY: the buffer has the room stated.
        text(|buffer, room| unsafe { api::cuDeviceGetName(buffer, room, self.0) })
    }

    pub fn pci_address(self) -> Result<String> {
        // SAFETY: the buffer has the room stated.
        text(|buffer, room| unsafe { api::cuDeviceGetPCIBusId(buffer, room, self.0) })
    }

    /// The UUID of the card, also for a MIG instance on it.
    pub fn card_uuid(self) -> Result<[u8; 16]> {
        // SAFETY: a `CUuuid` is 16 bytes.
        fetch(|uuid: *mut [u8; 16]| unsafe { api::cuDeviceGetUuid(uuid.cast(), self.0) })
    }

    /// The UUID of the MIG instance, or else of the card.
    pub fn uuid(self) -> Result<[u8; 16]> {
        // SAFETY: a `CUuuid` is 16 bytes.
        fetch(|uuid: *mut [u8; 16]| unsafe { api::cuDeviceGetUuid_v2(uuid.cast(), self.0) })
    }

    pub fn memory_bytes(self) -> Result<usize> {
        // SAFETY: the pointer is to a live integer.
        fetch(|bytes| unsafe { api::cuDeviceTotalMem_v2(bytes, self.0) })
    }

    pub fn attribute(self, which: CUdevice_attribute) -> Result<i32> {
        // SAFETY: the pointer is to a live integer.
        fetch(|value| unsafe { api::cuDeviceGetAttribute(value, which, self.0) })
    }
}

fn text(call: impl FnOnce(*mut c_char, c_int) -> Result) -> Result<String> {
    const ROOM: usize = 256;
    let bytes = fetch(|buffer: *mut [u8; ROOM]| call(buffer.cast(), ROOM as c_int - 1))?;
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
}
