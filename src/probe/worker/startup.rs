//! Loading the driver, and finding the devices that were asked for.

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
    CU_DEVICE_ATTRIBUTE_COMPUTE_MODE as COMPUTE_MODE,
    CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT as WATCHDOG,
};

use super::Channel;
use super::protocol::{Failure, Message};
use crate::abi::Call;
use crate::abi::Code;
use crate::cuda::{self};
use crate::probe::selector::{self, Selector};
use crate::report::model::{ComputeMode, Device, Driver};

const OLDEST_CUDA: i32 = 12_000;
const OLDEST_COMPUTE_MAJOR: i32 = 7;

/// Starts the driver, and reports it and the selected devices.
pub fn survey(
    library: &str,
    selectors: &[Selector],
    channel: &Channel,
) -> Result<Vec<Device>, Failure> {
    let path = cuda::load(library).map_err(|reason| Failure::NoLibrary { reason })?;
    let cuda_version = cuda::version();
    let dotted = |version: i32| format!("{}.{}", version / 1000, version % 1000 / 10);
    let driver = Driver { cuda_version: cuda_version.ok().map(dotted), ..Driver::at(&path) };
    channel.send(&Message::Driver(driver));
    if let Ok(version @ ..OLDEST_CUDA) = cuda_version {
        return Err(Failure::OldDriver { version: dotted(version) });
    }
    cuda::init()?;

    let visible = (0..cuda::Device::count()?).map(describe).collect::<Result<Vec<_>, _>>()?;
    if visible.is_empty() {
        return Err(cuda::Error { call: Call::DeviceGetCount, code: Code::NO_DEVICE }.into());
    }
    let selected = selector::select(selectors, &visible)?;
    channel.send(&Message::Devices(selected.clone()));
    Ok(selected)
}

/// The driver's handle of a device that can run our kernels.
pub fn supported(device: &Device) -> Result<cuda::Device, Failure> {
    let handle = cuda::Device::get(device.index)?;
    if handle.attribute(MAJOR)? < OLDEST_COMPUTE_MAJOR {
        return Err(Failure::OldGpu { compute_capability: device.compute_capability.clone() });
    }
    Ok(handle)
}

fn describe(index: u32) -> cuda::Result<Device> {
    let device = cuda::Device::get(index)?;
    let (name, uuid) = (device.name()?, device.uuid()?);
    let mig = uuid != device.card_uuid()? || name.contains(" MIG ");
    let hex: String = uuid.iter().map(|byte| format!("{byte:02x}")).collect();
    let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
    Ok(Device {
        index,
        name,
        uuid: format!("{}-{}", if mig { "MIG" } else { "GPU" }, groups.join("-")),
        pci_address: device.pci_address()?.to_lowercase(),
        compute_capability: format!("{}.{}", device.attribute(MAJOR)?, device.attribute(MINOR)?),
        memory_bytes: device.memory_bytes()? as u64,
        compute_mode: match device.attribute(COMPUTE_MODE)? {
            0 => ComputeMode::Default,
            2 => ComputeMode::Prohibited,
            _ => ComputeMode::Exclusive,
        },
        mig,
        watchdog: device.attribute(WATCHDOG)? != 0,
    })
}
