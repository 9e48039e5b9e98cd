//! Loads of modules: what came before each, which tells how long its compiling can have taken.

use crate::abi::record::{CallEvent, EventKind, LoadContext};
use crate::abi::{Call, Role};
use crate::calls::intercepted::InterceptedCall;

#[cold]
pub fn follow(intercepted: &mut InterceptedCall) {
    let (thread, tid) = (intercepted.slots.thread, intercepted.event.tid);
    let recent = || thread.recent().take_while(|event| event.tid == tid);
    let has_role = |event: &CallEvent, test: fn(Role) -> bool| {
        event.kind == EventKind::CALL
            && Call::from_number(event.call).is_some_and(|call| test(call.role()))
    };
    let last = recent().find(|event| {
        has_role(event, |role| role.queues_work() || matches!(role, Role::Wait | Role::Load))
    });
    let context = LoadContext {
        last_site: last.map_or(0, |last| last.site),
        gap_ns: last.map_or(0, |last| intercepted.event.began_ns.saturating_sub(last.ended_ns)),
    };
    (intercepted.event.object, intercepted.event.extra) = (intercepted.result(), context.to_word());
}
