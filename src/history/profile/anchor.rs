//! Finding the step: the launch with which each round of the program's main loop begins.
//!
//! Loops nest, as layers do in steps and steps in epochs. The step is the outermost loop that has a
//! good number of launches of its own, or the one in which an optimizer runs.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};

use tiny_sort::stable::sort_by_key;

use super::Launch;

pub const FEWEST_STEPS: usize = 4;
/// A loop with fewer different launches than one part in this many of the richest loop's is only
/// something that is done now and then, such as logging.
const LEAST_RICHNESS: usize = 4;
/// The launch of a graph counts for this many.
const LAUNCHES_IN_A_GRAPH: usize = 64;
/// The most rounds that a program runs only to warm up.
const LONGEST_WARMUP: usize = 16;
const MOST_EPOCHS: usize = 8;
const LONGEST_LAYER_NS: u64 = 10_000_000;

/// A call site with a kernel.
pub type Token = u64;
/// Stands for the first launch of each run of an optimizer.
const OPTIMIZER: Token = u64::MAX;

pub struct Choice {
    pub anchor: Token,
    pub count: usize,
}

/// The ids come from the shim, so there is no need for a hash that resists attack.
#[derive(Default)]
pub struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        self.0 = crate::abi::record::Arena::mix(self.0, word);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

pub type IdMap<T> = HashMap<u64, T, BuildHasherDefault<IdHasher>>;

pub fn tokens(launches: &[Launch]) -> Vec<Token> {
    let mut was_optimizers = false;
    let token = |launch: &Launch| {
        let begins_run =
            !std::mem::replace(&mut was_optimizers, launch.is_optimizers) && launch.is_optimizers;
        if begins_run { OPTIMIZER } else { u64::from(launch.caller) << 32 | u64::from(launch.name) }
    };
    launches.iter().map(token).collect()
}

/// A token that recurs at even distances.
#[derive(Clone)]
struct Beat {
    token: Token,
    count: usize,
    first: usize,
    last: usize,
}

/// None if nothing repeats for long enough.
pub fn choose(tokens: &[Token], launches: &[Launch]) -> Option<Choice> {
    let mut places = IdMap::<Vec<usize>>::default();
    tokens
        .iter()
        .enumerate()
        .for_each(|(index, &token)| places.entry(token).or_default().push(index));
    let tuning = Vec::from_iter((0..launches.len()).filter(|&index| launches[index].is_tuners));
    let tuners = HashSet::<u32>::from_iter(tuning.iter().map(|&index| launches[index].tid));
    // The program's own loop has those launches too if it compiles anew in each step.
    let is_by_tuner = |&index: &usize| tuners.contains(&launches[index].tid);
    places.retain(|_, places| !(is_autotuning(places, &tuning) && places.iter().any(is_by_tuner)));
    let mut beats =
        Vec::from_iter(places.into_iter().filter_map(|(token, places)| beat(token, &places)));
    // A loop that is over long before the work is was only a preparation, as the loading of layers
    // and the capture of graphs are. That shows in the launches that follow it, or in their time.
    let mut done = vec![0];
    for launch in launches {
        done.push(done[done.len() - 1] + if launch.is_graph { LAUNCHES_IN_A_GRAPH } else { 1 });
    }
    // But training may be followed by a long evaluation. It is the richest loop, or has an optimizer.
    sort_by_key(&mut beats, |beat| (beat.count, beat.first));
    let all = beats.clone();
    let richest = all.iter().map(|beat| near(&all, beat.count).len()).max()?;
    let last_graph = launches.iter().rposition(|launch| launch.is_graph);
    let is_no_warmup = |beat: &Beat| beat.count > LONGEST_WARMUP && last_graph < Some(beat.last);
    let optimizer = all.iter().find(|beat| beat.token == OPTIMIZER && is_no_warmup(beat));
    let trains = |beat: &Beat| optimizer.is_some_and(|own| own.count.abs_diff(beat.count) <= 1);
    beats.retain(|beat| {
        let [from, to, end] = [beat.first, beat.last + 1, launches.len()].map(|index| done[index]);
        3 * (to - from) >= end - from
            || beat.token == OPTIMIZER
            || trains(beat)
            || (is_no_warmup(beat) && near(&all, beat.count).len() == richest)
    });
    // Queueing takes no time where the host runs ahead, so a loop also lasts if little follows it.
    let (end, end_ns) = (launches.len(), launches.last()?.queued_ns);
    let time_ns = |beat: &Beat| launches[beat.last].queued_ns - launches[beat.first].queued_ns;
    let longest_ns = beats.iter().map(time_ns).max()?;
    let is_main = |beat: &Beat| 2 * time_ns(beat) >= longest_ns;
    let goes_to_end = |beat: &Beat| {
        3 * time_ns(beat) >= end_ns - launches[beat.first].queued_ns
            || end - beat.last <= (beat.last - beat.first) / (beat.count - 1) + 1
    };
    beats.retain(|beat| {
        trains(beat) || (goes_to_end(beat) && (is_main(beat) || beat.token == OPTIMIZER))
    });

    let graphs = Vec::from_iter(beats.iter().filter(|beat| launches[beat.first].is_graph).cloned());
    let richness = |beat: &Beat| {
        near(&beats, beat.count).len() + (LAUNCHES_IN_A_GRAPH - 1) * near(&graphs, beat.count).len()
    };
    let richest = beats.iter().map(richness).max()?;
    let mut rich = beats.iter().filter(|beat| LEAST_RICHNESS * richness(beat) >= richest);
    let outermost = rich.next()?;
    // A few rounds of a poorer loop are epochs, unless what is in them is as quick as a layer.
    let is_step = |inner: &&Beat| {
        outermost.count <= MOST_EPOCHS
            && richness(inner) > richness(outermost)
            && time_ns(inner) / inner.count as u64 > LONGEST_LAYER_NS
    };
    let optimizer = beats.iter().find(|beat| beat.token == OPTIMIZER);
    let rarest = optimizer.or_else(|| rich.find(is_step)).unwrap_or(outermost);
    let group = near(&beats, rarest.count).iter().filter(|beat| beat.count >= rarest.count);
    // The top of the loop is the same on every rank.
    let top = group.min_by_key(|beat| beat.first)?;
    Some(Choice { anchor: top.token, count: top.count })
}

/// Those with about this count, of beats in the order of their counts. The batch may begin and end in
/// the middle of a step.
fn near(beats: &[Beat], count: usize) -> &[Beat] {
    &beats[beats.partition_point(|beat| beat.count + 1 < count)
        ..beats.partition_point(|beat| beat.count <= count + 1)]
}

/// Whether an autotuner's check comes in at least a third of a loop's rounds. It is not in every round,
/// since a candidate runs twice for each check.
fn is_autotuning(places: &[usize], tuning: &[usize]) -> bool {
    let has_one = |round: &&[usize]| {
        tuning.get(tuning.partition_point(|&at| at < round[0])).is_some_and(|&at| at < round[1])
    };
    3 * places.windows(2).filter(has_one).count() >= places.len()
}

fn beat(token: Token, places: &[usize]) -> Option<Beat> {
    (places.len() >= FEWEST_STEPS).then_some(())?;
    let (first, last) = (places[0], places[places.len() - 1]);
    let mean = (last - first) / (places.len() - 1);
    let even = places.windows(2).filter(|pair| 2 * (pair[1] - pair[0]) >= mean).count();
    (4 * even >= 3 * (places.len() - 1) || token == OPTIMIZER).then_some(Beat {
        token,
        count: places.len(),
        first,
        last,
    })
}
