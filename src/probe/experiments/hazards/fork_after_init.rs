//! CUDA fails in a child that was forked after the driver had started.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::process::{Signal, set_parent_process_death_signal};

use super::{Arm, Hazard, Outcome};
use crate::abi::Code;
use crate::cuda::{self, DeviceMemory};
use crate::probe::worker::Rig;
use crate::report::model::Observation;

pub const HAZARD: Hazard = Hazard {
    name: "fork-after-init",
    trigger: "CUDA in a child forked after cuInit",
    symptom: "Every CUDA call in a worker process fails with \"initialization error\".",
    mechanism: "A fork copies the driver's state but not its threads or its mappings, so the driver refuses to work in the child. Even a device count in the parent is enough.",
    cure: "Start children with spawn (fork and exec), or fork before the first CUDA call.",
    uses: &[],
    run,
};

/// The first argument of the spawned child. The second is the driver library.
pub const ARGUMENT: &str = "--internal-init";
/// A forked child can only hand back an error number, so its result code is put above them all.
const ABOVE_ERRNO: i32 = 1 << 20;
const PACE: Duration = Duration::from_millis(10);
const START_UP: Duration = Duration::from_secs(60);

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let mut command = Command::new("/proc/self/exe");
    command.args([ARGUMENT, &rig.library]);
    let after_fork = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if arm == Arm::Cure {
            return Ok(());
        }
        let code = Code::of(&cuda::init().and_then(|()| DeviceMemory::allocate(256)));
        Err(io::Error::from_raw_os_error(ABOVE_ERRNO + code.0 as i32))
    };
    // SAFETY: calling the driver after a fork is the experiment. The child shares this thread's
    // slot in the record, so the supervisor sees it if the call hangs.
    let spawned = unsafe { command.pre_exec(after_fork) }.spawn();

    let mut child = match spawned {
        Err(error) if let Some(number @ ABOVE_ERRNO..) = error.raw_os_error() => {
            let code = Code((number - ABOVE_ERRNO) as u32);
            let evidence =
                format!("In a forked child, starting the driver and allocating gave {code}.");
            return Ok(
                Observation::new(code != Code::SUCCESS, evidence).figure("code", code.0.into())
            );
        }
        other => other?,
    };
    rig.record.header().allow(START_UP);
    for _ in 0..START_UP.div_duration_f64(PACE) as u32 {
        match child.try_wait()? {
            Some(status) if status.success() => {
                return Ok(Observation::new(false, "In a spawned child, the driver started."));
            }
            Some(status) => {
                return Ok(Observation::new(true, format!("The child failed ({status}).")));
            }
            None => thread::sleep(PACE),
        }
    }
    Ok(Observation::new(true, "In a spawned child, the driver's start-up never ended."))
}

/// The whole of the spawned child.
pub fn child_main(library: &str) -> anyhow::Result<()> {
    cuda::load(library).map_err(anyhow::Error::msg)?;
    Ok(cuda::init()?)
}
