//! From observations to findings. Everything here is pure: no I/O, and no clock.

pub mod calls;
pub mod cause;
pub mod check;
pub mod contract;
pub mod ending;
mod failure;
pub mod hazards;
pub mod health;
pub mod latch;
pub mod soak;

/// The remedy for a fault that lies in the driver or the hardware.
const SUSPECT_THE_GPU: &str = "Look for Xid messages in the kernel log (dmesg), and run again. If it \
    recurs, take this GPU out of service and send the report with nvidia-bug-report.sh to NVIDIA.";
