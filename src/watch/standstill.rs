//! Noticing that a process stands still, taking its picture, and noticing that it moves again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Tick;
use super::history::History;
use super::observed::{self, Act, Doing, Fate, Log, Snapshot, Standstill, Wait};
use super::stacks::{Stacks, Target, Whereabouts};
use super::tracker::Live;
use crate::abi::record::{Note, Thread, What};
use crate::abi::{Call, clock};
use crate::system::procfs;

const MOST_STANDSTILLS: usize = 128;
/// A process that uses more of a processor than one part in this many is busy, not waiting.
const IDLE_SHARE: u32 = 10;

#[derive(Default)]
pub struct Vigil {
    /// Whether the process has become another program, which leaves its area as it was.
    pub has_left: bool,
    /// How many calls and callbacks had returned, since when, and the processor time by then.
    calm: (u64, u64, Duration),
    /// For each polling thread, when another last gave new work to what it asks about.
    fed_ns: HashMap<u32, u64>,
}

impl Live {
    /// The thread's polling loop, from the last time that there was new work to wait for.
    pub fn polling(&mut self, thread: &Thread, tick: Tick) -> Option<Act> {
        let Some(mut first) = thread.polling.read() else {
            self.vigil.fed_ns.remove(&thread.tid.load(Relaxed));
            return None;
        };
        let last_ns = thread.last_poll_ns.load(Relaxed);
        let feeds = |note: &Note| {
            let same =
                note.object == first.object || (first.stream != 0 && note.stream == first.stream);
            same && Call::from_number(note.call).is_some_and(|call| call.role().queues_work())
        };
        let news = self.area.used_threads().iter().flat_map(|other| {
            other.recent().take_while(|note| note.ended_ns >= tick.last_ns).find(feeds)
        });
        let fed_ns = self.vigil.fed_ns.entry(first.tid).or_default();
        *fed_ns = news.map(|note| note.began_ns).fold(*fed_ns, u64::max);
        (first.began_ns, first.ended_ns) = (first.began_ns.max(*fed_ns), 0);
        let goes_on = self.pauses.awake(last_ns, tick.now_ns) < self.limits.poll_gap();
        self.act(first, last_ns).filter(|_| goes_on)
    }

    pub fn keep_vigil(
        &mut self,
        tick: Tick,
        cpu: Duration,
        history: &History,
        log: &mut Log,
        stacks: &Stacks,
    ) {
        let mut waits = log.unfinished.clone();
        waits.extend(
            self.lost_callback(tick.now_ns, history, log)
                .or_else(|| self.calm(tick.now_ns, cpu, history, log)),
        );

        for still in log.standstills.iter_mut().filter(|still| !still.has_ended) {
            match waits.iter().position(|wait| wait.is(&still.wait)) {
                Some(index) => still.wait.act.time = waits.swap_remove(index).act.time,
                None => still.has_ended = true,
            }
        }
        // A callback that is well on its way to the timeout will say more about these waits.
        let limits = self.limits;
        let ripening = limits.hang / 2..limits.hang;
        if waits
            .iter()
            .any(|wait| wait.doing == Doing::Callback && ripening.contains(&wait.act.time))
        {
            return;
        }
        waits.retain(|wait| {
            wait.act.time
                >= if wait.act.call.role().is_startup() { limits.init } else { limits.hang }
        });
        if waits.is_empty() {
            return;
        }
        let files = procfs::mapped_files(self.pid);
        self.vigil.has_left = files
            .is_some_and(|files| !files.iter().any(|file| file.contains(&self.area.record.token)));
        if !self.vigil.has_left {
            self.open(waits, history, log, stacks);
        }
    }

    pub fn end_vigil(&mut self, fate: Fate, history: &History, log: &mut Log) {
        // A wait may have ended, and the program with it, since the last tick.
        for still in log.standstills.iter_mut().filter(|still| !still.has_ended) {
            still.has_ended = self.is_over(&still.wait);
        }
        // A callback that has not run by now never will, however little time has passed.
        let lost =
            self.lost_callback(clock::now_ns(), history, log).filter(|_| fate != Fate::Running);
        if let Some(lost) =
            lost.filter(|lost| !log.standstills.iter().any(|still| still.wait.is(lost)))
        {
            let snapshot = Snapshot::default();
            snapshot.other_holder.get_or_init(|| None);
            log.standstills.push(Standstill {
                wait: lost,
                snapshot: Arc::new(snapshot),
                has_ended: false,
            });
        }
    }

    /// Whether the record, which outlives the process, shows that a thread has left this wait.
    fn is_over(&self, Wait { doing, act }: &Wait) -> bool {
        let is_own = |note: Note| note.tid == act.note.tid;
        let is_same = |note: Note| is_own(note) && note.began_ns == act.note.began_ns;
        !self.area.used_threads().iter().any(|thread| match doing {
            Doing::Call => thread.call.read().is_some_and(is_same),
            Doing::Callback => thread.callback.read().is_some_and(is_same),
            Doing::Polling => thread.polling.read().is_some_and(is_own),
            _ => true,
        })
    }

    fn open(&self, waits: Vec<Wait>, history: &History, log: &mut Log, stacks: &Stacks) {
        let snapshot = Arc::new(self.snapshot(history, log, stacks));
        for wait in waits {
            let wait =
                snapshot.waits.iter().find(|pictured| pictured.is(&wait)).cloned().unwrap_or(wait);
            log.standstills.push(Standstill { wait, snapshot: snapshot.clone(), has_ended: false });
        }
        while log.standstills.len() > MOST_STANDSTILLS
            && let Some(oldest) = log.standstills.iter().position(|still| still.has_ended)
        {
            log.standstills.remove(oldest);
            log.dropped_details += 1;
        }
    }

    pub fn snapshot(&self, history: &History, log: &Log, stacks: &Stacks) -> Snapshot {
        let mut snapshot = Snapshot { waits: log.unfinished.clone(), ..Snapshot::default() };
        snapshot.callback_streams = history.callbacks.queued().map(|note| note.stream).collect();
        let mut targets = Vec::new();
        let mut stack_of = |whereabouts, note| {
            targets.push(Target::new(whereabouts, note));
            targets.last().map(|target: &Target| target.stack.clone())
        };
        for Wait { doing, act } in &mut snapshot.waits {
            act.stack = match doing {
                Doing::Callback => stack_of(Whereabouts::InCallback, act.note),
                Doing::Polling => stack_of(Whereabouts::Polling, act.note),
                _ => stack_of(Whereabouts::InCall, act.note),
            };
        }
        for thread in self.area.used_threads() {
            let tid = thread.tid.load(Relaxed);
            let recent: Vec<_> = thread.recent().take_while(|note| note.tid == tid).collect();
            let is_waiting = snapshot.waits.iter().any(|wait| wait.act.note.tid == tid);
            let stack = recent
                .first()
                .filter(|_| !is_waiting)
                .and_then(|&last| stack_of(Whereabouts::Outside, last));
            if is_waiting || stack.is_some() {
                snapshot.threads.push(observed::Thread {
                    tid,
                    name: self.name(tid),
                    recent,
                    stack,
                });
            }
        }
        stacks.read(self.pid, &self.area, targets, snapshot.other_holder.clone());
        snapshot
    }

    /// The first host function that was queued in a context which has since failed.
    fn lost_callback(&self, now_ns: u64, history: &History, log: &Log) -> Option<Wait> {
        let fault = &history.fault.as_ref().filter(|_| log.dropped_notes == 0)?.note;
        let is_lost = |note: &&Note| {
            note.call == Call::LaunchHostFunc.number()
                && note.context == fault.context
                && note.began_ns < fault.began_ns
        };
        let first = history.callbacks.queued().filter(is_lost).min_by_key(|note| note.began_ns)?;
        let act =
            Act { time: self.pauses.awake(fault.ended_ns, now_ns), ..self.act(*first, now_ns)? };
        Some(Wait { doing: Doing::LostCallback, act })
    }

    /// What a process that has long made no call and used no processor may be waiting for.
    fn calm(&mut self, now_ns: u64, cpu: Duration, history: &History, log: &Log) -> Option<Wait> {
        let threads = self.area.used_threads();
        let finished = threads.iter().map(Thread::finished).sum();
        let (known, since_ns, cpu_then) = self.vigil.calm;
        let time = self.pauses.awake(since_ns, now_ns);
        let is_busy = cpu.saturating_sub(cpu_then) > time.max(self.limits.hang) / IDLE_SHARE;
        if finished != known || is_busy || !log.unfinished.is_empty() {
            self.vigil.calm = (finished, now_ns, cpu);
            return None;
        }
        if time < self.limits.hang || log.dropped_notes > 0 {
            return None;
        }
        let moment =
            |note: &Note| if note.what == What::CALLBACK { note.ended_ns } else { note.began_ns };
        let last = threads.iter().filter_map(|thread| thread.recent().next()).max_by_key(moment)?;
        let (doing, note) = match history.callbacks.queued().min_by_key(|note| note.began_ns) {
            Some(&first) if history.fault.is_none() => (Doing::AwaitingCallback, first),
            None if last.what == What::CALLBACK => (Doing::Silence, last),
            _ => return None,
        };
        Some(Wait { doing, act: Act { time, ..self.act(note, now_ns)? } })
    }
}

impl Wait {
    fn is(&self, other: &Self) -> bool {
        self.doing == other.doing && self.act.id() == other.act.id()
    }
}
