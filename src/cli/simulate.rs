//! `--simulate`, and whether a command can meet the fault that it names.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::bail;
use clap::Args;
use clap::builder::PossibleValue;

use super::values::{self, Listed};
use crate::abi::scenario::Scenario;
use crate::system::simulation::Simulation;

const HEALTHY: &str = "healthy";
const MOST_GPUS: u64 = 64;

#[derive(Args)]
pub struct SimulateArgs {
    /// Use the built-in simulated driver and no GPU, optionally with one of the `faults`
    #[arg(long, global = true, value_name = "FAULT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = HEALTHY, value_parser = parser(), hide_possible_values = true)]
    simulate: Option<Request>,
    /// Simulate this many GPUs; a fault strikes the last one
    #[arg(long, global = true, value_name = "N", value_parser = values::count_in(1..=MOST_GPUS))]
    simulate_gpus: Option<u64>,
}

#[derive(Clone)]
struct Request {
    scenario: Option<Scenario>,
    at: Option<u64>,
}

fn choices() -> impl Iterator<Item = (&'static str, Option<Scenario>)> {
    [(HEALTHY, None)].into_iter().chain(Scenario::ALL.iter().map(|entry| (entry.1, Some(entry.0))))
}

fn parser() -> Listed<Request> {
    let parse = |text: &str| {
        let (name, at) = text.split_once('@').map_or((text, None), |(name, at)| (name, Some(at)));
        Ok(Request {
            scenario: values::choose(name, choices())?,
            at: at.map(values::positive_count).transpose()?,
        })
    };
    Listed { parse, choices: choices().map(|choice| PossibleValue::new(choice.0)).collect() }
}

/// The tip for `--simulate stall`, where the fault reads as an argument of its own.
pub fn missing_equals(words: impl Iterator<Item = OsString>) -> Option<String> {
    let next = words.skip_while(|word| word != "--simulate").nth(1)?.into_string().ok()?;
    let name = next.split('@').next()?;
    choices()
        .find(|choice| choice.0 == name)
        .map(|_| format!("write --simulate={name}, with no space"))
}

/// What a command does on each GPU, as far as faults are concerned.
#[derive(Default)]
pub struct Exercises {
    /// How many kernels it is sure to launch.
    pub launches: u64,
    /// The launch at which a fault strikes by default, if not the first.
    pub usual_launch: u64,
    /// The launch after which it queues no more host functions.
    pub host_functions_until: u64,
    pub elapsed_queries: bool,
    pub frees: bool,
    pub frees_in_stream: bool,
    pub records_under_latch: bool,
    /// Whether a slow call is no fault to it.
    pub tolerates_slowness: bool,
    /// How long a call may take before it has stalled.
    pub stall_limit: Duration,
}

impl SimulateArgs {
    /// For a command that uses no driver.
    pub fn refuse(&self, command: &str) -> anyhow::Result<()> {
        if self.simulate.is_some() || self.simulate_gpus.is_some() {
            bail!("{command} uses no driver, so leave --simulate out");
        }
        Ok(())
    }

    pub fn resolve(&self, exercises: &Exercises) -> anyhow::Result<Option<Simulation>> {
        let Some(Request { scenario, at }) = self.simulate else {
            if self.simulate_gpus.is_some() {
                bail!("--simulate-gpus needs --simulate");
            }
            return Ok(Simulation::inherited());
        };
        // A command that has latch windows begins with them.
        let usual =
            if scenario == Some(Scenario::SlowRelease) { 1 } else { exercises.usual_launch };
        let simulation = Simulation {
            scenario,
            at: at.unwrap_or(usual.max(1)),
            stall: exercises.stall_limit * 2 + Duration::from_millis(50),
            gpus: self.simulate_gpus.unwrap_or(1) as u32,
        };
        if let Some(need) =
            scenario.and_then(|scenario| unmet_need(scenario, simulation.at, exercises))
        {
            bail!("this run cannot meet the fault `{simulation}`, which needs {need}");
        }
        Ok(Some(simulation))
    }
}

fn unmet_need(scenario: Scenario, at: u64, exercises: &Exercises) -> Option<&'static str> {
    use Scenario::*;
    let (met, need) = match scenario {
        Stall | RepeatedStall if exercises.tolerates_slowness => {
            (false, "a command with a threshold: latch or soak")
        }
        InitHang | NoDevice | StubLibrary | DriverMismatch | ExclusiveMode | ProhibitedMode
        | OutOfMemory | OldGpu | OldDriver | Watchdog | NoPools | GpuShared => return None,
        Stall | RepeatedStall | Hang | GpuHang | NoStart | StaleResult | DeviceError
        | UnknownCode | Crash => (
            at <= exercises.launches,
            "a command that launches enough kernels, such as latch or soak",
        ),
        LostWakeup | LateWakeup => {
            (at <= exercises.host_functions_until, "a callback wait: soak --wait callback")
        }
        EarlyElapsed | WrongElapsed => {
            (exercises.elapsed_queries, "an elapsed-time query: latch, or soak --wait event")
        }
        PromptFree | SlowFree => (exercises.frees, "a free: latch --call mem-free, or calls"),
        WaitingAsyncFree => (
            exercises.frees_in_stream,
            "a stream-ordered free: latch --call mem-free-async, or calls",
        ),
        SlowRelease => (
            exercises.records_under_latch && !exercises.tolerates_slowness,
            "a timed latch window: latch",
        ),
        WaitingRecord => {
            (exercises.records_under_latch, "an event recorded behind a latch: latch, or calls")
        }
    };
    (!met).then_some(need)
}
