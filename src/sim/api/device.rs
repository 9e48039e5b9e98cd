//! Start-up, and facts about devices.

use super::{Out, put};
use crate::abi::Code;
use crate::abi::scenario::Scenario;
use crate::config::CONFIG;
use crate::engine::{self, call};
use crate::fault;
use crate::result::Result;

pub const MEMORY_BYTES: usize = 16 << 30;

const MULTIPROCESSOR_COUNT: u32 = 16;
const KERNEL_EXEC_TIMEOUT: u32 = 17;
const CAN_MAP_HOST_MEMORY: u32 = 19;
const COMPUTE_MODE: u32 = 20;
const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
const MEMORY_POOLS_SUPPORTED: u32 = 115;
const PROHIBITED: i32 = 2;
const EXCLUSIVE_PROCESS: i32 = 3;

pub fn exists(device: i32) -> Result {
    (0..CONFIG.gpus).contains(&device).then_some(()).ok_or(Code::INVALID_DEVICE)
}

/// # Safety
/// `out` must have room for `room` bytes.
unsafe fn put_text(out: *mut u8, room: i32, text: &str) -> Result {
    let length = usize::try_from(room - 1).map_err(|_| Code::INVALID_VALUE)?.min(text.len());
    // SAFETY: `length` is less than `room`.
    unsafe {
        out.copy_from(text.as_ptr(), length);
        out.add(length).write(0);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> Code {
    match CONFIG.scenario() {
        Some(Scenario::StubLibrary) => Code::STUB_LIBRARY,
        Some(Scenario::DriverMismatch) => Code::SYSTEM_DRIVER_MISMATCH,
        Some(Scenario::NoDevice) => Code::NO_DEVICE,
        _ if CONFIG.gpus == 0 => Code::NO_DEVICE,
        _ => {
            // Among several GPUs, it is the last one's context that hangs.
            if CONFIG.scenario_on(0) == Some(Scenario::InitHang) {
                fault::hang();
            }
            Code::of(engine::initialize())
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(out: Out<i32>) -> Code {
    match CONFIG.scenario() {
        Some(Scenario::StubLibrary) => Code::STUB_LIBRARY,
        Some(Scenario::OldDriver) => Code::of(put(out, 11_040)),
        _ => Code::of(put(out, 13_000)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(out: Out<i32>) -> Code {
    call(|_| put(out, CONFIG.gpus))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(out: Out<i32>, index: i32) -> Code {
    call(|_| exists(index).and_then(|()| put(out, index)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(out: *mut u8, room: i32, device: i32) -> Code {
    // SAFETY: the caller gives the size of its buffer.
    call(|_| exists(device).and_then(|()| unsafe { put_text(out, room, "Simulated GPU") }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetPCIBusId(out: *mut u8, room: i32, device: i32) -> Code {
    let address = format!("0000:{:02X}:00.0", device + 1);
    // SAFETY: the caller gives the size of its buffer.
    call(|_| exists(device).and_then(|()| unsafe { put_text(out, room, &address) }))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(out: Out<[u8; 16]>, device: i32) -> Code {
    let mut uuid = [0; 16];
    uuid[..2].copy_from_slice(&[0x51, device as u8]);
    call(|_| exists(device).and_then(|()| put(out, uuid)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(out: Out<[u8; 16]>, device: i32) -> Code {
    cuDeviceGetUuid(out, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(out: Out<usize>, device: i32) -> Code {
    call(|_| exists(device).and_then(|()| put(out, MEMORY_BYTES)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(out: Out<i32>, attribute: u32, device: i32) -> Code {
    let value = match (attribute, CONFIG.scenario_on(device)) {
        (COMPUTE_CAPABILITY_MAJOR, Some(Scenario::OldGpu)) => 6,
        (COMPUTE_CAPABILITY_MAJOR, _) => 9,
        (COMPUTE_MODE, Some(Scenario::ExclusiveMode)) => EXCLUSIVE_PROCESS,
        (COMPUTE_MODE, Some(Scenario::ProhibitedMode)) => PROHIBITED,
        (KERNEL_EXEC_TIMEOUT, Some(Scenario::Watchdog)) => 1,
        (MULTIPROCESSOR_COUNT | CAN_MAP_HOST_MEMORY | MEMORY_POOLS_SUPPORTED, _) => 1,
        _ => 0,
    };
    call(|_| exists(device).and_then(|()| put(out, value)))
}
