//! Another thread's call breaks a stream capture.

use super::{Arm, Hazard, Outcome};
use crate::abi::Call;
use crate::abi::Code;
use crate::cuda::{self, CaptureMode, Context, DeviceMemory, Event, Stream};
use crate::probe::experiments::calls::Bench;
use crate::probe::worker::Rig;
use crate::probe::worker::protocol::Failure;
use crate::report::model::{CaptureCell, Observation};

pub const HAZARD: Hazard = Hazard {
    name: "capture-conflict",
    trigger: "another thread's call during a global capture",
    symptom: "A graph capture fails now and then with STREAM_CAPTURE_INVALIDATED, and an unrelated thread gets STREAM_CAPTURE_UNSUPPORTED.",
    mechanism: "A capture in global mode, the usual default, forbids synchronizing, allocating and instantiating to every thread of the process, even in another context.",
    cure: "Capture in thread-local mode, and keep other threads from synchronizing the whole context.",
    uses: &[],
    run,
};

const SAME_THREAD: &str = "same-thread";
const OTHER_THREAD: &str = "other-thread";
const OTHER_CONTEXT: &str = "other-context";
/// The calls that the trigger makes, and that the cure must survive.
const TRIGGERS: [Call; 2] = [Call::StreamSynchronize, Call::GraphInstantiate];
/// These need no graph, so they can be made in a second context too.
const PLAIN_CALLS: [Call; 6] = [
    Call::StreamSynchronize,
    Call::CtxSynchronize,
    Call::MemAlloc,
    Call::MemFree,
    Call::StreamQuery,
    Call::EventQuery,
];
const GRAPH_CALLS: [Call; 2] = [Call::GraphInstantiate, Call::GraphExecDestroy];

type Intruder = Box<dyn FnOnce() -> cuda::Result + Send>;

fn run(rig: &'static Rig, arm: Arm) -> Outcome {
    let modes: &[_] = match arm {
        Arm::Trigger => &[(CaptureMode::Global, "global")],
        Arm::Cure => {
            &[(CaptureMode::ThreadLocal, "thread-local"), (CaptureMode::Relaxed, "relaxed")]
        }
    };
    let bench = Bench::new(rig, Stream::non_blocking()?)?;
    let second = rig.device.create_context().and_then(|_| Context::pop())?;

    let mut matrix = Vec::new();
    for &(mode, mode_name) in modes {
        for (caller, context) in
            [(SAME_THREAD, rig.context), (OTHER_THREAD, rig.context), (OTHER_CONTEXT, second)]
        {
            for &call in
                PLAIN_CALLS.iter().chain(GRAPH_CALLS.iter().filter(|_| caller != OTHER_CONTEXT))
            {
                context.push()?;
                let intruder = prepare(call, &bench)?;
                Context::pop()?;
                let [call_result, end_result] = capture_around(
                    &bench,
                    mode,
                    intruder,
                    (caller != SAME_THREAD).then_some(context),
                )?;
                matrix.push(CaptureCell {
                    caller: caller.into(),
                    mode: mode_name.into(),
                    call: call.to_string(),
                    call_result: call_result.name_or_number(),
                    end_capture_result: end_result.name_or_number(),
                    broken: end_result != Code::SUCCESS,
                });
            }
        }
    }

    let mode = modes[0].1;
    let breakers = matrix
        .iter()
        .filter(|cell| cell.broken && cell.mode == mode && cell.caller == OTHER_THREAD);
    let breakers: Vec<_> = breakers.map(|cell| cell.call.as_str()).collect();
    let evidence = match breakers[..] {
        [] => format!("No call from another thread broke a {mode} capture."),
        _ => {
            format!("From another thread, a {mode} capture was broken by {}.", breakers.join(", "))
        }
    };
    let seen =
        Observation::new(TRIGGERS.iter().any(|call| breakers.contains(&call.name())), evidence);
    Ok(Observation { capture_matrix: matrix, ..seen })
}

/// Readies a call in the current context. What it leaves behind is small, and goes with the worker.
fn prepare(call: Call, bench: &Bench) -> cuda::Result<Intruder> {
    const BYTES: usize = 256;
    fn on<T: Send + 'static>(object: T, call: fn(T) -> cuda::Result) -> Intruder {
        Box::new(move || call(object))
    }
    Ok(match call {
        Call::StreamSynchronize => on(Stream::non_blocking()?, Stream::synchronize),
        Call::StreamQuery => on(Stream::non_blocking()?, Stream::query),
        Call::EventQuery => {
            let event = Event::untimed()?;
            event.record(Stream::non_blocking()?).and_then(|()| event.synchronize())?;
            on(event, Event::query)
        }
        Call::MemAlloc => Box::new(|| DeviceMemory::allocate(BYTES).map(drop)),
        Call::MemFree => on(DeviceMemory::allocate(BYTES)?, DeviceMemory::free),
        Call::GraphInstantiate => on(bench.graph()?, |graph| graph.instantiate().map(drop)),
        Call::GraphExecDestroy => on(bench.graph()?.instantiate()?, |exec| exec.destroy()),
        _ => Box::new(Context::synchronize),
    })
}

/// Captures a launch, with the intruder's call in the middle: on another thread if it is given
/// a context. Returns the results of that call and of ending the capture.
fn capture_around(
    bench: &Bench,
    mode: CaptureMode,
    intruder: Intruder,
    elsewhere: Option<Context>,
) -> Result<[Code; 2], Failure> {
    bench.held.begin_capture(mode)?;
    bench.launcher(bench.rig.kernels, bench.held)()?;
    let called = match elsewhere {
        Some(context) => bench
            .rig
            .spawn("intruder", move || Ok(context.make_current().map(|()| intruder())?))?
            .join()?,
        None => intruder(),
    };
    Ok([Code::of(&called), Code::of(&bench.held.end_capture())])
}
