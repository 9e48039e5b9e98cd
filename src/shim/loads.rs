//! Loads of modules: what came before each, which tells how long its compiling can have taken.

use crate::abi::record::{CallEvent, EventKind, LoadContext};
use crate::abi::{Call, Role};
use crate::call::Passage;

#[cold]
pub fn follow(passage: &mut Passage) {
    let (thread, tid) = (passage.slots.thread, passage.event.tid);
    let recent = || thread.recent().take_while(|it| it.tid == tid);
    let has_role = |event: &CallEvent, test: fn(Role) -> bool| {
        event.kind == EventKind::CALL
            && Call::from_number(event.call).is_some_and(|it| test(it.role()))
    };
    let last = recent().find(|it| {
        has_role(it, |role| role.queues_work() || matches!(role, Role::Wait | Role::Load))
    });
    let context = LoadContext {
        last_site: last.map_or(0, |last| last.site),
        gap_ns: last.map_or(0, |last| passage.event.began_ns.saturating_sub(last.ended_ns)),
    };
    (passage.event.object, passage.event.extra) = (passage.result(), context.to_word());
}
