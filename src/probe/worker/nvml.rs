//! What NVML says about a GPU. Any of its calls can hang, so only a thread that nothing waits for
//! without a limit may use this.

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};

use crate::report::model::GpuProcess;

/// The reasons that the wrapper has no name for.
const NEWER_REASONS: [(u64, &str); 2] = [(0x200, "board-limit"), (0x400, "reliability")];

pub fn load() -> Result<Nvml, NvmlError> {
    Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init()
}

pub struct Processes {
    pub all: Vec<GpuProcess>,
    /// Whether one of them is only the server of the MPS clients among them.
    pub has_mps_server: bool,
}

/// The compute, graphics and MPS processes. One that is in several of those lists counts once.
pub fn processes(device: &Device) -> Result<Processes, NvmlError> {
    let mut all = device.running_compute_processes()?;
    let clients = device.mps_running_compute_processes().unwrap_or_default();
    let is_in =
        |list: &[ProcessInfo], one: &ProcessInfo| list.iter().any(|other| other.pid == one.pid);
    let has_mps_server = !clients.is_empty() && all.iter().any(|one| !is_in(&clients, one));
    // Within one list an id can repeat, since a container hides the ids of other processes.
    for mut list in [clients, device.running_graphics_processes().unwrap_or_default()] {
        list.retain(|one| !is_in(&all, one));
        all.append(&mut list);
    }
    let describe = |ProcessInfo { pid, used_gpu_memory, .. }| {
        let used_bytes = match used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        };
        GpuProcess { pid, name: None, used_bytes }
    };
    Ok(Processes { all: all.into_iter().map(describe).collect(), has_mps_server })
}

/// Why the clocks are held down, idleness aside. The wrapper's own call drops the newer reasons.
pub fn throttle_reasons(device: &Device) -> Result<Vec<String>, NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetCurrentClocksThrottleReasons.as_ref())?;
    let mut bits = 0;
    // SAFETY: the handle is live, and so is the integer.
    nvml_try(unsafe { get(device.handle(), &mut bits) })?;
    let name = |bit: u64| {
        let known = ThrottleReasons::from_bits_truncate(bit).iter_names().next().map(|flag| flag.0);
        let known =
            known.or(NEWER_REASONS.iter().find(|reason| reason.0 == bit).map(|reason| reason.1));
        known.map_or(format!("{bit:#x}"), |name| name.to_lowercase().replace('_', "-"))
    };
    bits &= !ThrottleReasons::GPU_IDLE.bits();
    Ok((0..u64::BITS).map(|shift| 1 << shift).filter(|bit| bits & bit != 0).map(name).collect())
}

/// Whether the remapping of a memory row is pending, and whether one has failed.
pub fn row_remapping(device: &Device) -> Result<(bool, bool), NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is live, and so are the integers.
    nvml_try(unsafe {
        get(device.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    })?;
    Ok((pending != 0, failed != 0))
}
