//! One process of the program, looked at on each tick.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::area::Area;
use super::history::History;
use super::observed::{Act, ActId, Doing, Fate, Later, Log, Stack, Times, Wait};
use super::pauses::Pauses;
use super::stacks::{Stacks, Target, Whereabouts};
use super::standstill::Vigil;
use super::{Limits, Tick};
use crate::abi::Call;
use crate::abi::record::wrapped::Role;
use crate::abi::record::{Note, Thread, What};
use crate::system::procfs::{self, Stat};

const MOST_NAMES: usize = 4096;

pub struct Tracker {
    pub log: Log,
    /// None once the process is gone.
    pub live: Option<Live>,
    pub history: History,
}

/// What is needed only while a process runs.
pub struct Live {
    pub pid: u32,
    pub area: Arc<Area>,
    pub limits: Limits,
    pub pauses: Pauses,
    pub vigil: Vigil,
    started: Option<u64>,
    was_stopped: bool,
    names: HashMap<u32, String>,
    /// The stacks of the calls that are in flight.
    stacks: HashMap<ActId, Later<Stack>>,
}

impl Tracker {
    pub fn new(pid: u32, area: Area, limits: Limits, stacks: &Stacks) -> Self {
        stacks.prepare(pid);
        let is_driver = |file: &String| {
            file.rsplit('/').next().is_some_and(|name| name.starts_with("libcuda.so"))
        };
        let log = Log {
            pid,
            rank: area.rank.load(Relaxed).checked_sub(1),
            command: procfs::command_line(pid).unwrap_or_else(|| name_of(&area.threads[0])),
            driver: procfs::mapped_files(pid).into_iter().flatten().find(is_driver),
            ..Log::default()
        };
        let live = Live {
            pid,
            area: Arc::new(area),
            limits,
            pauses: Pauses::default(),
            vigil: Vigil::default(),
            started: Stat::of(pid).map(|stat| stat.started),
            was_stopped: false,
            names: HashMap::new(),
            stacks: HashMap::new(),
        };
        Self { log, live: Some(live), history: History::default() }
    }

    pub fn tick(&mut self, tick: Tick, stacks: &Stacks) {
        let Self { log, live: Some(live), history } = self else {
            return self.history.settle(tick.now_ns, &[], &mut self.log);
        };
        let stat =
            Stat::of(live.pid).filter(|stat| stat.is_alive && Some(stat.started) == live.started);
        let is_stopped = stat.as_ref().is_some_and(|stat| stat.is_stopped);
        if std::mem::replace(&mut live.was_stopped, is_stopped) || is_stopped || tick.was_suspended
        {
            live.pauses.add(tick.last_ns, tick.now_ns);
        }

        // A call is noted before it is left, so in this order none falls between the two.
        let mut waits = live.waits(tick);
        live.drain(stat.is_none(), history, log, stacks);
        live.follow(&mut waits, history, stacks);
        history.settle(tick.now_ns, &waits, log);
        log.unfinished = waits;
        match stat {
            Some(stat) if !live.vigil.has_left => {
                live.keep_vigil(tick, stat.cpu, history, log, stacks)
            }
            _ => {
                let has_exited = live.area.exiting.load(Relaxed) != 0 || live.vigil.has_left;
                self.end(if has_exited { Fate::Exited } else { Fate::Killed }, stacks);
            }
        }
    }

    /// Takes a last look at a process that is gone, or that will not be looked at again.
    pub fn end(&mut self, fate: Fate, stacks: &Stacks) {
        self.count();
        let Some(mut live) = self.live.take() else { return };
        let Self { log, history, .. } = self;
        live.drain(fate != Fate::Running, history, log, stacks);
        live.end_vigil(fate, history, log);
        log.fate = fate;
        log.unfinished
            .retain(|wait| wait.act.time >= live.limits.threshold || fate == Fate::Killed);
        for wait in log.unfinished.clone() {
            let is_reported =
                log.standstills.iter().any(|still| still.wait.act.id() == wait.act.id());
            if wait.doing == Doing::Call && wait.act.time >= live.limits.threshold && !is_reported {
                history.slow(wait.act, log);
            }
        }
        stacks.forget(live.pid);
    }

    /// Brings the totals and the last calls up to date. Only a report needs them.
    pub fn count(&mut self) {
        let Some(live) = &self.live else { return };
        let mut times = BTreeMap::<_, Times>::new();
        for thread in live.area.used_threads() {
            for (number, tally) in
                (0..).zip(&thread.tallies).filter(|(_, t)| t.count.load(Relaxed) > 0)
            {
                let [total, longest] = [&tally.total_ns, &tally.max_ns]
                    .map(|ns| Duration::from_nanos(ns.load(Relaxed)));
                let count = tally.count.load(Relaxed);
                times.entry(Call::from_number(number)).or_default().add(Times {
                    count,
                    total,
                    longest,
                });
            }
        }
        self.log.times = times;
        self.log.dropped_calls = live.area.dropped_calls.load(Relaxed);
        let recent = live.area.used_threads().iter().flat_map(Thread::recent);
        self.log.last_calls = recent.filter_map(|note| live.act(note, note.ended_ns)).collect();
    }
}

impl Live {
    /// A call or callback, as it stood at `until_ns`.
    pub fn act(&self, note: Note, until_ns: u64) -> Option<Act> {
        Some(Act {
            call: Call::from_number(note.call)?,
            note,
            time: self.pauses.awake(note.began_ns, until_ns),
            thread_name: self.name(note.tid),
            stack: self.stacks.get(&(note.tid, note.began_ns)).cloned(),
        })
    }

    pub fn name(&self, tid: u32) -> Option<String> {
        self.names.get(&tid).cloned()
    }

    /// What the threads are in the middle of.
    fn waits(&mut self, tick: Tick) -> Vec<Wait> {
        let (area, mut waits) = (self.area.clone(), Vec::new());
        if self.names.len() > MOST_NAMES {
            self.names.clear();
        }
        for thread in area.used_threads() {
            // A thread that has ended since the last tick is known only from its calls.
            let last = || thread.recent().next().map_or(0, |note| note.tid);
            let tid = Some(thread.tid.load(Relaxed)).filter(|&tid| tid != 0).unwrap_or_else(last);
            self.names.entry(tid).or_insert_with(|| name_of(thread));

            let polling = self.polling(thread, tick);
            let call = thread.call.read().and_then(|note| self.act(note, tick.now_ns));
            // One of a loop's many queries is no wait of its own.
            let call = call.filter(|call| polling.is_none() || call.time >= self.limits.poll_gap());
            let callback = thread.callback.read().and_then(|note| self.act(note, tick.now_ns));
            for (doing, act) in
                [(Doing::Call, call), (Doing::Callback, callback), (Doing::Polling, polling)]
            {
                waits.extend(act.map(|act| Wait { doing, act }));
            }
        }
        waits
    }

    fn drain(&mut self, gone: bool, history: &mut History, log: &mut Log, stacks: &Stacks) {
        let queue = &self.area.queue;
        log.first_work_ns = Some(self.area.first_work_ns.load(Relaxed)).filter(|&ns| ns != 0);
        log.dropped_notes = queue.dropped();
        queue.drain(gone, |note| {
            let Some(mut act) = self.act(note, note.ended_ns) else { return };
            if note.what == What::FAILURE {
                self.read_failure(&mut act, history, stacks);
            } else if act.stack.is_none()
                && act.time >= self.limits.threshold
                && note.what == What::CALL
            {
                // It is too late for more than the place that called the driver.
                act.stack = stacks.read_call(self.pid, &self.area, note);
            }
            history.hear(act, self.limits.threshold, queue.dropped() == 0, log);
        });
    }

    fn read_failure(&self, act: &mut Act, history: &mut History, stacks: &Stacks) {
        let is_parked = |thread: &Thread| thread.parked.load(Relaxed) == act.note.began_ns;
        if !self.area.used_threads().iter().any(is_parked) {
            act.stack = stacks.read_call(self.pid, &self.area, act.note);
            return;
        }
        let mut targets = vec![Target::new(Whereabouts::InCall, act.note)];
        act.stack = Some(targets[0].stack.clone());
        for capture in
            history.captures.in_progress().filter(|capture| capture.begin.note.tid != act.note.tid)
        {
            let target = Target::new(Whereabouts::Outside, capture.begin.note);
            capture.begin.stack = Some(target.stack.clone());
            targets.push(target);
        }
        stacks.read(self.pid, &self.area, targets, Default::default());
    }

    /// Reads the stack of each call that looks like being slow, while it is still there to read.
    fn follow(&mut self, waits: &mut [Wait], history: &History, stacks: &Stacks) {
        self.stacks.retain(|id, _| waits.iter().any(|wait| wait.act.id() == *id));
        for Wait { doing, act } in waits {
            let ends_or_begins_context = matches!(
                act.call.role(),
                Role::CreateContext | Role::RetainContext | Role::EndContext
            );
            match doing {
                Doing::Callback => act.note = history.callbacks.placed(act.note),
                Doing::Call
                    if act.stack.is_none()
                        && (act.time >= self.limits.threshold / 2 || ends_or_begins_context) =>
                {
                    act.stack = stacks.read_call(self.pid, &self.area, act.note);
                    self.stacks.extend(act.stack.clone().map(|stack| (act.id(), stack)));
                }
                _ => {}
            }
        }
    }
}

fn name_of(thread: &Thread) -> String {
    let bytes = thread.name.each_ref().map(|word| word.load(Relaxed).to_ne_bytes());
    let name = bytes.as_flattened().split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).into_owned()
}
