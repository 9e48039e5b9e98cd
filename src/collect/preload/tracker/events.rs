//! The events that a tracked process has queued for the supervisor.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::{Tracker, waits};
use crate::abi::record::{CallEvent, EventKind};
use crate::abi::{Code, Role};
use crate::collect::preload::hangs;
use crate::collect::preload::retries::Request;
use crate::evidence::{CallSpan, Facts, Wait, WaitKind};

impl Tracker {
    pub(super) fn drain(&mut self, is_gone: bool) {
        self.process.first_work_ns =
            Some(self.area.first_work_ns.load(Relaxed)).filter(|&ns| ns != 0);
        self.process.launches_block = self.area.launches_block.load(Relaxed) != 0;
        self.process.unknown_call = self.area.text(self.area.unknown_call.load(Relaxed));
        let mut events = Vec::new();
        self.area.queue.drain(is_gone, |event| events.push(event));
        let dropped = self.area.queue.dropped_details() + self.area.queue.dropped_failures();
        events.iter().for_each(|event| self.hear(event, dropped == 0));
        if std::mem::replace(&mut self.dropped, dropped) != dropped {
            self.graphs.forget();
            self.communicators.on_loss(self.area.queue.dropped_failures() > 0);
        }
    }

    fn hear(&mut self, event: &CallEvent, is_whole: bool) {
        if event.kind.is_nccl() {
            let new_site = self.communicators.hear(event, &mut self.graphs);
            return self.history.new_sites.extend(new_site);
        }
        let Some(call) = self.span(event, event.ended_ns) else { return };
        match event.kind {
            EventKind::GRAPH_NODE => return self.graphs.add_node(call.call, event),
            EventKind::CALLBACK => {}
            _ => {
                if call.code == Code::SUCCESS || call.call.role() == Role::EndCapture {
                    self.graphs.follow(call.call, event);
                }
                self.history.follow(&call, event.extra, &mut self.process);
                let python =
                    self.area.sites.get(event.site).map_or(0, |it| it.python.load(Relaxed));
                let request = Request { bytes: event.extra, python };
                self.history.follow_retries(&call, request, &mut self.process);
                self.lines.hear(&call, event, &self.area);
            }
        }
        if event.kind == EventKind::FAILURE {
            let threads = self.area.used_threads();
            let is_paused =
                || threads.iter().any(|thread| thread.paused.load(Acquire) == call.began_ns);
            self.paused.extend((!self.is_over && is_paused()).then(|| call.id()));
            match call.code.is_sticky() {
                true => self.faulted(&call),
                false => self.history.failed(&call, is_whole, &mut self.process),
            }
        }
        if call.time >= self.settings.limits.threshold {
            self.history.slow(Wait { kind: waits::kind_of(event), span: call }, &mut self.process);
        }
    }

    fn faulted(&mut self, call: &CallSpan) {
        let work = self.work(call.ended_ns.unwrap_or(call.began_ns));
        self.history.new_sites.extend(work.stack_ids());
        self.history.fault = Some(call.clone());
        self.history.add(Facts::DeviceFault(work), call.clone(), &mut self.process);
    }

    pub(super) fn find_lost_callback(&self, now_ns: u64) -> Option<Wait> {
        let fault = self.history.fault.as_ref()?;
        let queueing = self.span(&hangs::lost_callback(&self.area, fault)?, now_ns)?;
        let time = self.pauses.awake(fault.ended_ns?, now_ns);
        Some(Wait { kind: WaitKind::LostCallback, span: CallSpan { time, ..queueing } })
    }
}
