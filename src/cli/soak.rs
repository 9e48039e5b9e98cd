//! The arguments of `soak`.

use std::time::Duration;

use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};

use super::common::{ProbeArgs, SHORTEST_THRESHOLD};
use super::values::{self, Listed};
use crate::diagnose::environment::{self, Environment};
use crate::probes::soak::{Length, Plan};
use crate::record::MAX_THREADS;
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

impl SoakArgs {
    /// One plan for each wait mode, and never none.
    pub fn plans(&self, environment: &Environment) -> Vec<Plan> {
        let Self { work, threshold, max_stalls, fail_fast, .. } = *self;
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
                });
            }
        }
        plans
    }
}
