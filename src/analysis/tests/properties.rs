//! What must hold for any graph, and for any order of the evidence.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::analysis::graph::{Cause, Certainty, Graph, Rule, Search};
use crate::analysis::scene::{Node, Part, Scene};
use crate::evidence::Blocker;

const NODES: u32 = 8;

/// Whether a walk from `node` can go on for ever.
fn reaches_cycle(edges: &[(u32, u32)], node: u32) -> bool {
    let step = |from: Vec<u32>, _| {
        (0..NODES).filter(|&to| from.iter().any(|&start| edges.contains(&(start, to)))).collect()
    };
    !(0..=NODES).fold(vec![node], step).is_empty()
}

/// A process that does one thing for each pair of numbers.
fn process(pid: u32, steps: &[(u8, u32)]) -> ProcessState {
    let (mut job, mut last) = (Builder::new(pid), None);
    for (tid, &(kind, stream)) in (1..).zip(steps) {
        match kind {
            0 => last = Some(job.launch(stream, &format!("k{tid}"))),
            1 => last = Some(job.launch_behind_mark(stream, "tidy")),
            2 => last = Some(job.queue(stream, Call::StreamWaitEvent, |op| op.awaits = last)),
            3 => job.stream(stream.max(1)).kind = StreamKind::Blocking,
            4 => job.call(tid, Call::StreamSynchronize, last),
            5 => job.call(
                tid,
                [Call::MemFree, Call::CtxSynchronize, Call::EventCreate][stream as usize],
                None,
            ),
            6 if job.0.threads.iter().all(|thread| thread.callback.is_none()) => {
                last = Some(job.callback(tid, stream, HANG));
                job.thread(tid).blocker = (stream == 1).then_some(Blocker::Gil);
            }
            _ => job.0.threads.iter_mut().take(1).for_each(|thread| thread.holds_gil = true),
        }
    }
    job.0
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_cycle_is_found_exactly_when_there_is_one(edges in vec((0..NODES, 0..NODES, prop::bool::weighted(0.8)), 0..14)) {
        let states = [Builder::new(1).0];
        let (scene, mut graph) = (Scene::of(&states, LIMITS), Graph::default());
        let node = |tid| Node { process: 0, part: Part::Thread(tid) };
        for &(from, to, is_firm) in &edges {
            graph.add(node(from), node(to), Rule::Holder, if is_firm { Certainty::Observed } else { Certainty::Possible });
        }
        let firm: Vec<_> = edges.iter().filter(|edge| edge.2).map(|edge| (edge.0, edge.1)).collect();
        let search = Search::new(&scene, &graph);
        for start in 0..NODES {
            let trace = search.trace(node(start));
            let is_cycle = matches!(trace.cause, Cause::Cycle(_));
            prop_assert_eq!(is_cycle, reaches_cycle(&firm, start));
            let (last, before) = trace.path.split_last().unwrap();
            prop_assert_eq!(is_cycle, before.iter().any(|step| step.0 == last.0));
            prop_assert!(trace.path.windows(2).all(|pair| graph.edges(pair[0].0).any(|edge| edge.0 == pair[1].0)));
        }
    }

    #[test]
    fn the_order_of_threads_streams_and_processes_does_not_matter(
        programs in vec(vec((0..8u8, 0..3u32), 0..12), 1..4),
        turn in 0..6usize,
    ) {
        fn mix<T>(list: &mut [T], turn: usize) {
            list.reverse();
            list.rotate_left(turn % list.len().max(1));
        }
        let states: Vec<_> = (1..).zip(&programs).map(|(pid, steps)| process(pid, steps)).collect();
        let mut mixed = states.clone();
        mix(&mut mixed, turn);
        for state in &mut mixed {
            mix(&mut state.threads, turn);
            mix(&mut state.stalls, turn);
            mix(&mut state.work.streams, turn);
        }
        let [one, other] = [states, mixed].map(|states| serde_json::to_value(findings(states)).unwrap());
        prop_assert_eq!(one, other);
    }
}
