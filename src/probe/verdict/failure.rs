//! Why a worker could not do its job: the machine's set-up, or a fault.

use super::SUSPECT_THE_GPU;
use crate::abi::Code;
use crate::cuda::{self};
use crate::probe::environment::{self, Environment, VISIBLE_DEVICES};
use crate::probe::observe::Log;
use crate::probe::worker::protocol::Failure;
use crate::report::model::{Cause, ComputeMode, Finding, Kind};
use crate::units;

pub const STOP_SUSPENDING: &str =
    "Run it without whatever keeps stopping and resuming it, such as cpulimit.";
const TRY_SIMULATE: &str = "To try the tool with no GPU, add --simulate.";

pub fn finding(failure: &Failure, log: &Log, environment: &Environment) -> Finding {
    match failure {
        Failure::NoLibrary { reason } => {
            Finding::setup(Cause::NoDriver, "no CUDA driver was found")
                .detail(format!("{reason}."))
                .remedy(format!(
                    "Install the NVIDIA driver, or give the container its GPUs. {TRY_SIMULATE}"
                ))
        }
        Failure::OldDriver { version } => Finding::setup(Cause::OldDriver, "the driver is too old")
            .detail(format!("It supports CUDA {version}, and 12.0 is needed."))
            .remedy("Install driver 525 or later."),
        Failure::OldGpu { compute_capability } => {
            Finding::setup(Cause::OldGpu, "the GPU is too old")
                .detail(format!(
                    "Its compute capability is {compute_capability}, and 7.0 (Volta) is needed."
                ))
                .remedy("Choose a newer GPU with --device.")
        }
        Failure::NoSuchDevice { selector, visible } => {
            Finding::setup(Cause::UnknownDevice, format!("there is no device {selector}"))
                .detail(format!("Visible: {}.", visible.join(", ")))
                .remedy(format!(
                    "Name one of those with --device. Indices count within {VISIBLE_DEVICES}."
                ))
        }
        Failure::AmbiguousDevice { selector, matches } => {
            Finding::setup(Cause::AmbiguousDevice, format!("{selector} names several devices"))
                .detail(format!("It matches {}.", matches.join(", ")))
                .remedy("Give more of the UUID.")
        }
        Failure::WorkExceedsWatchdog { limit } => {
            Finding::setup(Cause::Watchdog, "--work is too long for a GPU that drives a display")
                .detail("Its watchdog could kill the kernel.")
                .remedy(format!(
                    "Keep --work within {}, or choose another GPU.",
                    units::duration(*limit)
                ))
        }
        Failure::System { reason } => {
            Finding::setup(Cause::System, "the operating system refused a request")
                .detail(format!("{reason}."))
                .remedy(
                    "Check the limits on processes, open files, file size and memory (ulimit -a).",
                )
        }
        Failure::Driver(error) => {
            let finding =
                setup_error(*error, log, environment).unwrap_or_else(|| device_error(*error));
            finding.call(error.call).evidence("code", error.code.0)
        }
        Failure::AlwaysSuspended => {
            Finding::setup(Cause::Suspended, "every latch window was interrupted by a suspension")
                .remedy(STOP_SUSPENDING)
        }
        Failure::LaunchWaits if environment::launches_block(environment) => {
            environment::launch_blocking_finding()
        }
        Failure::LaunchWaits => {
            Finding::error(Kind::Stall, "cuLaunchKernel waited for its own kernel")
                .call("cuLaunchKernel")
                .detail("No stream could be held, so no call was measured.")
                .remedy(super::latch::SHOULD_NOT_WAIT)
        }
        Failure::StaleResult { expected, found } => Finding::error(
            Kind::StaleResult,
            "a completed kernel's result is missing",
        )
        .detail(format!(
            "The driver reported completion, but host memory held {found} in place of {expected}."
        ))
        .remedy(SUSPECT_THE_GPU)
        .evidence("expected", *expected)
        .evidence("observed", *found),
        Failure::EventContract { round, expected, observed } => {
            Finding::error(Kind::EventContract, "cuEventElapsedTime broke the event contract")
                .call("cuEventElapsedTime")
                .detail(format!(
                    "Round {}: expected {expected}, observed {observed}.",
                    units::count(*round)
                ))
                .remedy(super::latch::DISTRUST_EVENTS)
                .evidence("round", *round)
        }
    }
}

fn device_error(error: cuda::Error) -> Finding {
    let finding = Finding::error(Kind::DeviceError, error.to_string()).remedy(SUSPECT_THE_GPU);
    if error.code.is_sticky() {
        finding.detail("The device faulted, and the context is lost.")
    } else {
        finding
    }
}

/// The finding for an error that the machine's set-up explains, or that came during start-up.
fn setup_error(error: cuda::Error, log: &Log, environment: &Environment) -> Option<Finding> {
    let library = log.driver.as_ref().map_or(cuda::DRIVER_LIBRARY, |driver| &driver.library);
    let mode = log.device().map(|device| device.compute_mode);
    let setup = |cause, message: &str| Finding::setup(cause, message).detail(format!("{error}."));
    Some(match error.code {
        Code::OUT_OF_MEMORY => setup(Cause::OutOfMemory, "there is too little free memory")
            .detail("A context takes several hundred MiB of the GPU's memory.")
            .remedy("See what holds the memory with nvidia-smi, or choose another GPU. Also check ulimit -v and -l."),
        _ if log.startup.is_some() || error.code.is_sticky() => return None,
        Code::STUB_LIBRARY => setup(Cause::StubLibrary, "libcuda is the toolkit's stub, not a driver")
            .detail(format!("It was loaded from {library}."))
            .remedy(format!("Take the stubs folder out of LD_LIBRARY_PATH. {TRY_SIMULATE}")),
        Code::SYSTEM_DRIVER_MISMATCH | Code::COMPAT_NOT_SUPPORTED_ON_DEVICE => {
            let module = log.driver.as_ref().and_then(|driver| driver.kernel_module_version.as_deref());
            setup(Cause::DriverMismatch, "libcuda does not match the kernel module")
                .detail(format!("The library is {library}, and the module's version is {}.", module.unwrap_or("unknown")))
                .remedy("Reboot after a driver upgrade, or take the other libcuda (often cuda-compat) out of the library path.")
        }
        Code::NO_DEVICE | Code::INVALID_DEVICE if mode.is_none() => {
            let finding = setup(Cause::NoDevice, "no GPU is visible");
            match environment.get(VISIBLE_DEVICES) {
                Some(value) => finding.remedy(format!("{VISIBLE_DEVICES} is \"{value}\". Unset it, or name a GPU that exists.")),
                None => finding.remedy(format!("Check nvidia-smi, and that the job or container was given a GPU. {TRY_SIMULATE}")),
            }
        }
        _ if mode == Some(ComputeMode::Prohibited) => setup(Cause::ProhibitedMode, "the GPU's compute mode prohibits contexts")
            .remedy("Choose another GPU, or ask the administrator to change the mode."),
        Code::DEVICE_UNAVAILABLE | Code::CONTEXT_ALREADY_IN_USE | Code::INVALID_DEVICE if mode == Some(ComputeMode::Exclusive) => {
            setup(Cause::ExclusiveMode, "another process holds the GPU in exclusive mode")
                .remedy("Run when that process has ended, or choose another GPU.")
        }
        code if code.is_temporary() => setup(Cause::SystemNotReady, "the system is not ready for CUDA")
            .remedy("On a machine with NVSwitch, start nvidia-fabricmanager or wait for it. With --deadline, check tries again until then."),
        code if code.is_mps_refusal() => setup(Cause::Mps, "the MPS server did not accept a client")
            .remedy("Read the MPS server's log, and check CUDA_MPS_PIPE_DIRECTORY and which user owns the server."),
        Code::JIT_COMPILER_NOT_FOUND | Code::JIT_COMPILATION_DISABLED => setup(Cause::NoPtxCompiler, "the driver cannot compile PTX")
            .remedy("Install the driver's libnvidia-ptxjitcompiler, and unset CUDA_DISABLE_PTX_JIT."),
        _ => setup(Cause::StartUp, "the driver did not start")
            .remedy("Check nvidia-smi, the kernel log (dmesg), and access to /dev/nvidia*."),
    })
}
