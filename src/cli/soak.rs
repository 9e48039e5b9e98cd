//! The arguments of `soak`.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::common::{ProbeArgs, SHORTEST_THRESHOLD};
use super::values::{self, Listed};
use crate::probe::environment::{self, Environment};
use crate::probe::experiments::soak::{Length, Plan};
use crate::probe::record::MAX_THREADS;
use crate::report::model::{WaitMode, name_of};

const MAX_STREAMS: u64 = 64;
const LONGEST_WORK: Duration = Duration::from_secs(3600);

#[derive(Args)]
pub struct SoakArgs {
    /// How many rounds to run, for each wait mode and GPU
    #[arg(short = 'n', long, value_name = "N", default_value = "1,000,000", value_parser = values::positive_count)]
    iterations: u64,
    /// Run for this long instead, for each wait mode
    #[arg(long, value_name = "DURATION", conflicts_with = "iterations", value_parser = values::duration_from(Duration::from_millis(1)))]
    duration: Option<Duration>,
    /// How to wait for each round; several modes run in turn and are shown side by side
    #[arg(short, long, value_name = "MODE", default_value = "poll", value_delimiter = ',', value_parser = modes())]
    wait: Vec<Modes>,
    /// How long each kernel runs; the threshold and the hang timeout count beyond it
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = work)]
    work: Duration,
    /// How many threads share the rounds
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count_in(1..=MAX_THREADS as u64))]
    threads: u64,
    /// How many streams each thread keeps a round in flight on
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count_in(1..=MAX_STREAMS))]
    streams: u64,
    /// When a round counts as stalled
    #[arg(long, value_name = "DURATION", default_value = "100ms", value_parser = values::duration_from(SHORTEST_THRESHOLD))]
    threshold: Duration,
    /// How many stalls to tolerate, for each wait mode and GPU
    #[arg(long, value_name = "N", default_value = "0", value_parser = values::count)]
    max_stalls: u64,
    /// Stop at the first stall beyond --max-stalls, leaving out any further wait modes
    #[arg(long)]
    fail_fast: bool,
    /// Fail if the 99th percentile of the time for a round, work included, is longer than this
    #[arg(long, value_name = "DURATION", value_parser = values::duration_from(SHORTEST_THRESHOLD))]
    max_p99: Option<Duration>,
    /// Pin the measuring threads to these processors in turn, such as 3 or 4-7,12
    #[arg(long, value_name = "CPUS", value_delimiter = ',', value_parser = cpus)]
    cpu: Vec<RangeInclusive<usize>>,
    /// Make every 100th kernel, and at least one, run this much longer, to see a stall caught and explained
    #[arg(long, value_name = "DURATION", default_value = "0", hide_default_value = true, value_parser = work)]
    plant: Duration,
    #[command(flatten)]
    pub probe: ProbeArgs,
}

/// The modes that one name selects.
#[derive(Clone)]
struct Modes(Vec<WaitMode>);

fn modes() -> Listed<Modes> {
    let parse = |name: &str| {
        let all = WaitMode::value_variants();
        let names: Vec<_> = all.iter().map(name_of).collect();
        let choices = names.iter().zip(all).map(|(name, &mode)| (name.as_str(), vec![mode]));
        values::choose(name, choices.chain([("all", all.to_vec())])).map(Modes)
    };
    let choices = WaitMode::value_variants().iter().filter_map(WaitMode::to_possible_value);
    Listed {
        parse,
        choices: choices.chain([PossibleValue::new("all").help("Each of these in turn")]).collect(),
    }
}

fn work(text: &str) -> Result<Duration, String> {
    Some(values::duration(text)?)
        .filter(|&work| work <= LONGEST_WORK)
        .ok_or("it must be at most an hour".into())
}

fn cpus(text: &str) -> Result<RangeInclusive<usize>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (Ok(first), Ok(last)) = (first.trim().parse(), last.trim().parse()) else {
        return Err("expected a processor's number, or a range such as 4-7".into());
    };
    if first > last {
        return Err(format!("the range runs backwards; write {last}-{first}"));
    }
    let allowed = sched_getaffinity(None).map_err(|error| error.to_string())?;
    match (first..=last).find(|&cpu| cpu >= CpuSet::MAX_CPU || !allowed.is_set(cpu)) {
        Some(cpu) => Err(format!("this process may not use processor {cpu}; see taskset -cp $$")),
        None => Ok(first..=last),
    }
}

impl SoakArgs {
    /// One plan for each wait mode, and never none.
    pub fn plans(&self, environment: &Environment) -> Vec<Plan> {
        let Self { work, threshold, max_stalls, fail_fast, max_p99, plant, .. } = *self;
        let (threads, streams) = (self.threads as usize, self.streams as usize);
        let length = self.duration.map_or(Length::Rounds(self.iterations), Length::Time);
        let allowance =
            work * (threads * streams).div_ceil(environment::overlap(environment)) as u32;

        let mut plans: Vec<Plan> = Vec::new();
        for &wait in self.wait.iter().flat_map(|modes| &modes.0) {
            if !plans.iter().any(|plan| plan.wait == wait) {
                plans.push(Plan {
                    wait,
                    length,
                    work,
                    allowance,
                    threads,
                    streams,
                    threshold,
                    max_stalls,
                    fail_fast,
                    max_p99,
                    cpus: self.cpu.iter().cloned().flatten().collect(),
                    plant,
                    launches_block: environment::launches_block(environment),
                });
            }
        }
        plans
    }
}
