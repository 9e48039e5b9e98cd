//! Putting a process on the simulated driver.

use std::fs::File;
use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::abi::DRIVER_LIBRARY;
use crate::abi::scenario::{self, Scenario};

pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libsim.so"));

/// How the name starts of each folder that `watch` puts a library in.
pub const FOLDER_PREFIX: &str = "gpu-streamdiag-";

#[derive(Clone, Debug)]
pub struct Simulation {
    pub scenario: Option<Scenario>,
    /// The launch that meets the fault, from 1.
    pub at: u64,
    pub stall: Duration,
    pub gpus: u32,
}

impl Simulation {
    /// The simulation that a `watch --simulate` further up has put this process on.
    pub fn inherited() -> Option<Self> {
        let has_library = |folder: std::path::PathBuf| {
            folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(FOLDER_PREFIX))
                && folder.join(DRIVER_LIBRARY).exists()
        };
        env::split_paths(&env::var_os("LD_LIBRARY_PATH")?).any(has_library).then_some(())?;
        let name = env::var(scenario::SCENARIO_VAR).unwrap_or_default();
        let number = |variable| env::var(variable).ok()?.parse::<u64>().ok();
        Some(Self {
            scenario: Scenario::ALL.iter().find(|entry| entry.1 == name).map(|entry| entry.0),
            at: number(scenario::AT_VAR).unwrap_or(1),
            stall: Duration::from_nanos(number(scenario::STALL_VAR).unwrap_or(0)),
            gpus: number(scenario::GPUS_VAR).unwrap_or(1) as u32,
        })
    }

    /// Sets every variable that the simulated driver reads, so that none is inherited.
    pub fn configure(&self, command: &mut Command) {
        command
            .env(scenario::SCENARIO_VAR, self.to_string())
            .env(scenario::AT_VAR, self.at.to_string())
            .env(scenario::STALL_VAR, self.stall.as_nanos().to_string())
            .env(scenario::GPUS_VAR, self.gpus.to_string());
    }
}

impl fmt::Display for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let named = Scenario::ALL.iter().find(|entry| Some(entry.0) == self.scenario);
        f.write_str(named.map_or("healthy", |entry| entry.1))
    }
}

/// The simulated `libcuda.so.1`, in a file that has no name and is closed on exec.
pub fn library() -> io::Result<File> {
    let mut file = File::from(memfd_create("simulated-libcuda", MemfdFlags::CLOEXEC)?);
    file.write_all(LIBRARY)?;
    Ok(file)
}
