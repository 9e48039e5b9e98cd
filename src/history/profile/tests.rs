//! Steps and charges, from logs that are built by hand.

use super::*;
use crate::evidence::{Asleep, Steps};

const MS: u64 = 1_000_000;
const TICK_NS: u64 = 10 * MS;
const TID: u32 = 7;
/// The site of an autotuner's check.
const TUNERS: u32 = 999;

/// A process with one stream. It is sampled whenever its clock passes a tick.
#[derive(Default)]
pub struct Log {
    pub profiler: Profiler,
    now_ns: u64,
    position: u64,
    finished: u64,
    active_ns: u64,
    is_optimizers: bool,
    is_graph: bool,
    is_other_thread: bool,
}

impl Log {
    pub fn launch(&mut self, site: u32) {
        (self.now_ns, self.position) = (self.now_ns + 1000, self.position + 1);
        self.active_ns = self.now_ns;
        let op = OpId { stream: 0, position: self.position };
        let (queued_ns, is_optimizers) = (self.now_ns, self.is_optimizers);
        self.profiler.add_launches(&[Launch {
            queued_ns,
            op,
            site,
            caller: site,
            name: 0,
            tid: TID + u32::from(self.is_other_thread),
            blocks: 1,
            missed: 0,
            is_optimizers,
            is_tuners: site == TUNERS,
            is_graph: self.is_graph,
        }]);
    }

    fn pass(&mut self, ms: u64, gpu: Gpu, threads: &[ThreadSample]) {
        let end_ns = self.now_ns + ms * MS;
        for tick in self.now_ns / TICK_NS + 1..=end_ns / TICK_NS {
            let at_ns = tick * TICK_NS;
            self.profiler.add_progress(0, self.finished, at_ns);
            self.profiler.add_threads(&Vec::from_iter(
                threads.iter().map(|thread| ThreadSample { at_ns, ..thread.clone() }),
            ));
            self.profiler.add_moment(Moment {
                at_ns,
                weight_ns: TICK_NS,
                gpu,
                active_ns: self.active_ns,
                ..Moment::default()
            });
        }
        self.now_ns = end_ns;
    }

    /// The GPU finishes all its work in this time.
    pub fn work(&mut self, ms: u64) {
        self.pass(ms, Gpu::Working, &[]);
        (self.finished, self.active_ns) = (self.position, self.now_ns);
        self.profiler.add_progress(0, self.finished, self.now_ns);
    }

    pub fn pause(&mut self, ms: u64, line: u32, asleep: Option<Asleep>) {
        let frames = vec![Frame::python("step".into(), "/job/train.py".into(), Some(line))];
        self.pass(
            ms,
            Gpu::Idle,
            &[ThreadSample { tid: TID, asleep, frames, ..ThreadSample::default() }],
        );
    }

    pub fn profile(&self) -> Profile {
        let place = |site| {
            Some(Place::of(&[&Frame::python("step".into(), "/job/train.py".into(), Some(site))]))
        };
        self.profiler.evidence(&Names { place: &place, text: &|_| None, is_rank: true }).unwrap()
    }

    fn steps(&self) -> Steps {
        self.profile().steps.unwrap()
    }

    /// Five launches of its own, and twelve layers of ten.
    pub fn model(&mut self) {
        (1..=5).chain((0..12).flat_map(|_| 11..=20)).for_each(|site| self.launch(site));
        self.work(20);
    }
}

fn share(profile: &Profile, cause: TimeCause) -> f64 {
    profile.time_of(|own| own == cause) as f64 / profile.time_ns() as f64
}

#[test]
fn the_step_is_neither_a_layer_nor_what_is_done_now_and_then() {
    let mut log = Log::default();
    (0..300).for_each(|_| log.launch(90));
    for step in 0..50 {
        log.model();
        if step % 5 == 0 {
            log.launch(80);
        }
    }
    assert_eq!(log.steps().count, 50);
}

#[test]
fn loading_layers_and_capturing_graphs_are_start_up_however_long_they_take() {
    let mut log = Log::default();
    for _ in 0..12 {
        (90..99).for_each(|site| log.launch(site));
        log.pause(500, 1, None);
    }
    for _ in 0..6 {
        log.model();
        log.pause(500, 2, None);
    }
    log.is_graph = true;
    for _ in 0..30 {
        log.launch(80);
        log.work(10);
    }
    assert_eq!(log.steps().count, 30);
}

#[test]
fn a_step_with_accumulated_gradients_ends_with_its_optimizer() {
    let mut log = Log::default();
    for _ in 0..10 {
        (0..4).for_each(|_| log.model());
        log.is_optimizers = true;
        (0..30).for_each(|_| log.launch(70));
        log.is_optimizers = false;
    }
    assert_eq!(log.steps().count, 10);
}

#[test]
fn steps_that_are_queued_at_once_take_the_gpus_time() {
    let mut log = Log::default();
    (0..40).for_each(|index| log.launch(1 + index % 2));
    for finished in [4, 10, 20, 30, 40] {
        log.pass(50 * (finished - log.finished), Gpu::Working, &[]);
        log.finished = finished;
    }
    log.work(10);
    let steps = log.steps();
    assert!(steps.count == 20 && steps.median_ns.abs_diff(100 * MS) < 3 * MS, "{steps:?}");
}

#[test]
fn neither_start_up_nor_the_end_of_a_run_is_charged_but_a_spike_is() {
    let mut log = Log::default();
    for step in 0..40 {
        log.pause([3000, 0, 900].get(step).copied().unwrap_or(0), 8, None);
        log.pause(if step == 25 { 400 } else { 0 }, 9, Some(Asleep::File));
        log.model();
    }
    log.pause(5000, 10, Some(Asleep::Timer));
    let (profile, steps) = (log.profile(), log.steps());
    assert_eq!((steps.startup, steps.slowest[0].step), (3, 25));
    let spike = &profile.charges[steps.slowest[0].charge.unwrap()];
    assert_eq!(
        (spike.cause, spike.time_ns, spike.place.location.as_ref().unwrap().line),
        (TimeCause::FileIo, 400 * MS, Some(9))
    );
    assert_eq!(profile.time_of(TimeCause::is_gpu_idle), spike.time_ns);
}

#[test]
fn a_pause_with_no_stack_has_the_line_of_the_next_launch() {
    let mut log = Log::default();
    for _ in 0..20 {
        log.pass(50, Gpu::Idle, &[]);
        log.model();
    }
    let charge = &log.profile().charges[0];
    assert_eq!(
        (charge.cause, charge.is_next_call, charge.place.location.as_ref().unwrap().line),
        (TimeCause::HostCode, true, Some(1))
    );
}

#[test]
fn only_a_thread_that_wants_to_run_loses_time_to_the_scheduler() {
    let starved = |asleep, was_throttled| {
        let mut log = Log::default();
        for _ in 0..20 {
            log.pause(80, 8, asleep);
            log.model();
        }
        log.profiler.add_scheduling(Scheduling {
            until_ns: log.now_ns,
            ran_ns: 1,
            queued_ns: 3,
            was_throttled,
        });
        [TimeCause::BusyCore, TimeCause::CpuQuota]
            .map(|cause| (10.0 * share(&log.profile(), cause)).round())
    };
    assert_eq!(
        [starved(None, false), starved(None, true), starved(Some(Asleep::Timer), false)],
        [[6.0, 0.0], [0.0, 6.0], [0.0; 2]]
    );
}

#[test]
fn a_long_run_keeps_every_step_in_few_spans() {
    let mut log = Log::default();
    for _ in 0..5000 {
        log.pause(20, 8, Some(Asleep::Timer));
        log.model();
    }
    let (profile, steps) = (log.profile(), log.steps());
    assert_eq!((steps.count, steps.spans.iter().map(|span| span.count).sum::<u64>()), (5000, 4999));
    assert!(steps.spans.len() <= 320 && (share(&profile, TimeCause::Sleep) - 0.5).abs() < 0.01);
}

#[test]
fn work_that_does_not_repeat_has_no_steps() {
    let mut log = Log::default();
    (0..300).for_each(|_| log.launch(90));
    for site in 1..50 {
        log.launch(site);
        log.work(100);
    }
    assert!(log.profile().steps.is_none() && share(&log.profile(), TimeCause::GpuWork) == 1.0);
}

#[test]
fn training_is_the_loop_however_long_its_evaluations_are() {
    let run = |has_optimizer, every, batches| {
        let mut log = Log::default();
        for step in 1..=40 {
            log.model();
            log.is_optimizers = has_optimizer;
            (70..90).for_each(|site| log.launch(site));
            log.is_optimizers = false;
            for _ in 0..if step % every == 0 { batches } else { 0 } {
                (101..=105)
                    .chain((0..12).flat_map(|_| 111..=120))
                    .for_each(|site| log.launch(site));
                log.work(5);
            }
        }
        log.steps().count
    };
    assert_eq!([run(true, 40, 800), run(true, 10, 100), run(false, 40, 200)], [40; 3]);
}

#[test]
fn a_few_epochs_are_not_the_steps() {
    let mut log = Log::default();
    for _ in 0..5 {
        (0..25).for_each(|_| log.model());
        (80..83).for_each(|site| log.launch(site));
    }
    assert_eq!(log.steps().count, 125);
}

#[test]
fn a_loss_in_the_first_third_of_a_run_is_no_start_up() {
    let mut log = Log::default();
    for step in 0..300 {
        log.pause(if step < 100 { 60 } else { 0 }, 8, Some(Asleep::File));
        log.model();
    }
    assert!(log.steps().startup == 16 && share(&log.profile(), TimeCause::FileIo) > 0.4);
}

#[test]
fn waits_for_requests_are_irregular_unless_the_loop_trains() {
    let is_irregular = |pauses_ms: &[u64], has_optimizer| {
        let mut log = Log::default();
        for &ms in pauses_ms.iter().cycle().take(40) {
            log.pause(ms, 8, Some(Asleep::Socket));
            log.model();
            log.is_optimizers = has_optimizer;
            log.launch(70);
            log.is_optimizers = false;
        }
        log.profile().charges[0].may_await_requests
    };
    let random = [20, 300, 90, 45, 510, 160, 30];
    assert!(is_irregular(&random, false));
    assert!(!is_irregular(&random, true) && !is_irregular(&[0, 0, 200, 0, 240], false));
}

#[test]
fn a_thread_that_hardly_uses_the_gpu_is_not_charged_for_the_pauses_of_another() {
    let mut log = Log::default();
    let at = |tid, line, asleep| ThreadSample {
        tid,
        asleep: Some(asleep),
        frames: vec![Frame::python("step".into(), "/job/train.py".into(), Some(line))],
        ..ThreadSample::default()
    };
    let threads = [at(9, 50, Asleep::Timer), at(TID, 8, Asleep::File)];
    for _ in 0..30 {
        for _ in 0..3 {
            log.pass(30, Gpu::Idle, &threads);
            log.launch(60);
            log.profiler.batch.launches.last_mut().unwrap().tid = 9;
        }
        log.pass(10, Gpu::Idle, &threads);
        log.model();
    }
    let profile = log.profile();
    assert!(share(&profile, TimeCause::Sleep) == 0.0 && share(&profile, TimeCause::FileIo) > 0.8);
}

#[test]
fn a_running_thread_whose_frames_were_missed_is_where_it_was_before() {
    let mut log = Log::default();
    for step in 0..20 {
        match step % 3 {
            2 => log.pass(50, Gpu::Idle, &[ThreadSample { tid: TID, ..ThreadSample::default() }]),
            _ => log.pause(50, 8, None),
        }
        log.model();
    }
    assert!(log.profile().charges.iter().all(|charge| !charge.is_next_call));
}

#[test]
fn steady_waits_for_a_queue_between_processes_may_be_for_requests_too() {
    let may_await_requests = |function: &str| {
        let library = "/usr/lib/python3.12/multiprocessing/queues.py";
        let frames = vec![
            Frame::python(function.into(), library.into(), Some(103)),
            Frame::python("serve".into(), "/job/worker.py".into(), Some(8)),
        ];
        let asleep = Some(Asleep::Socket);
        let waiting = [ThreadSample { tid: TID, asleep, frames, ..ThreadSample::default() }];
        let mut log = Log::default();
        for _ in 0..40 {
            log.pass(100, Gpu::Idle, &waiting);
            log.model();
        }
        log.profile().charges[0].may_await_requests
    };
    assert_eq!(["Queue.get", "Queue.put"].map(may_await_requests), [true, false]);
}

#[test]
fn a_pause_before_the_first_sample_has_the_cause_of_the_later_ones() {
    let mut log = Log::default();
    for step in 0..40 {
        match step {
            9 => log.pass(400, Gpu::Idle, &[]),
            19 | 29 => log.pause(400, 8, Some(Asleep::Timer)),
            _ => {}
        }
        log.model();
    }
    let profile = log.profile();
    assert!(
        share(&profile, TimeCause::Sleep) > 0.55 && share(&profile, TimeCause::HostCode) == 0.0
    );
}

#[test]
fn a_compilers_autotuning_is_no_loop_of_the_program_however_long_it_takes() {
    let steps = |check| {
        let mut log = Log::default();
        for _ in 0..100 {
            (100..120).chain([check]).for_each(|site| log.launch(site));
            log.work(50);
        }
        for _ in 0..30 {
            log.launch(1);
            log.work(20);
        }
        log.steps().count
    };
    assert_eq!([TUNERS, 120].map(steps), [30, 100]);
}

#[test]
fn a_step_that_is_one_graph_outweighs_the_logging_of_every_tenth() {
    let mut log = Log::default();
    for step in 1..=60 {
        log.is_graph = true;
        log.launch(1);
        log.is_graph = false;
        log.work(20);
        if step % 10 == 0 {
            log.launch(2);
        }
    }
    assert_eq!(log.steps().count, 60);
}

#[test]
fn a_loop_that_is_compiled_and_tuned_in_each_step_keeps_its_steps() {
    let mut log = Log::default();
    for _ in 0..20 {
        log.is_other_thread = true;
        (0..8).flat_map(|_| (100..120).chain([TUNERS])).for_each(|site| log.launch(site));
        log.is_other_thread = false;
        log.launch(1);
        log.work(20);
    }
    assert_eq!(log.steps().count, 20);
}

#[test]
fn launches_that_reach_the_log_late_keep_the_batch_in_the_order_of_time() {
    let mut log = Log::default();
    log.launch(1);
    let first = log.profiler.batch.launches[0];
    log.profiler.add_launches(&[400, 900, 1500].map(|queued_ns| Launch { queued_ns, ..first }));
    let times = Vec::from_iter(log.profiler.batch.launches.iter().map(|launch| launch.queued_ns));
    assert_eq!(times, [1000, 1000, 1000, 1500]);
}
