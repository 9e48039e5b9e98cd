//! The stack of the Julia task that the calling thread is running, which is not the thread's own.

use std::mem::transmute;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::hooks::lookup;
use crate::process::sys;

/// Both only read a few fields. They take no lock, and are no safepoint.
static CURRENT_TASK: AtomicUsize = AtomicUsize::new(0);
static TASK_STACK: AtomicUsize = AtomicUsize::new(0);

pub fn find_runtime() {
    let symbol = |name| lookup::find(sys::RTLD_DEFAULT, name);
    if let Some(current_task) = symbol(c"jl_get_current_task")
        && let Some(task_stack) = symbol(c"jl_active_task_stack")
    {
        TASK_STACK.store(task_stack, Relaxed);
        CURRENT_TASK.store(current_task, Release);
    }
    sys::dlerror();
}

/// Its lowest address, and the one after its highest.
#[inline(never)]
pub fn task_stack() -> Option<(u64, u64)> {
    type TaskStack = extern "C" fn(usize, &mut u64, &mut u64, &mut u64, &mut u64);
    let current_task = Some(CURRENT_TASK.load(Acquire)).filter(|&address| address != 0)?;
    // SAFETY: these are the functions' signatures.
    let (current_task, task_stack) = unsafe {
        (
            transmute::<usize, extern "C" fn() -> usize>(current_task),
            transmute::<usize, TaskStack>(TASK_STACK.load(Relaxed)),
        )
    };
    // A thread that Julia did not start has no task.
    let task = Some(current_task()).filter(|&task| task != 0)?;
    let (mut low, mut high) = (0, 0);
    task_stack(task, &mut 0, &mut 0, &mut low, &mut high);
    Some((low, high))
}
