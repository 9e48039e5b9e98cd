//! Capturing, instantiating and launching graphs. A graph is a list of operations.

use super::{Out, launch, put};
use crate::abi::Code;
use crate::capture::{Capture, THREAD_MODE};
use crate::engine::{Driver, call, getter};
use crate::result::Result;
use crate::schedule::Work;
use crate::world::Id;

fn store(driver: &mut Driver, out: Out<Id>, work: Vec<Work>) -> Result {
    let id = driver.new_id();
    driver.graphs.insert(id, work);
    put(out, id)
}

fn copy_of(driver: &Driver, graph: Id) -> Result<Vec<Work>> {
    driver.graphs.get(&graph).cloned().ok_or(Code::INVALID_VALUE)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(handle: Id, mode: u32) -> Code {
    call(|driver| {
        let (id, _) = driver.resolve(handle)?;
        let capture_id = driver.new_id();
        match &mut driver.stream(id)?.capture {
            Some(_) => return Err(Code::ILLEGAL_STATE),
            capture => *capture = Some(Capture::begin(capture_id, mode)),
        }
        Ok(())
    })
}

/// The capture makes a new graph, and leaves the old one as it is.
#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginRecaptureToGraph(
    handle: Id,
    mode: u32,
    _graph: Id,
    _callback: usize,
    _data: usize,
) -> Code {
    cuStreamBeginCapture_v2(handle, mode)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(handle: Id, out: Out<Id>) -> Code {
    call(|driver| {
        let (id, _) = driver.resolve(handle)?;
        let capture = driver.stream(id)?.capture.take().ok_or(Code::ILLEGAL_STATE)?;
        store(driver, out, capture.work.ok_or(Code::STREAM_CAPTURE_INVALIDATED)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo(handle: Id, status: Out<u32>, id: Out<Id>) -> Code {
    const INVALIDATED: u32 = 2;
    getter(|world| {
        let capture = world.streams[&world.resolve(handle)?.0].capture.as_ref();
        let _ = put(id, capture.map_or(0, |capture| capture.id));
        put(
            status,
            capture.map_or(0, |capture| if capture.work.is_some() { 1 } else { INVALIDATED }),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Out<u32>) -> Code {
    getter(|_| mode.map(|mode| *mode = THREAD_MODE.replace(*mode)).ok_or(Code::INVALID_VALUE))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(out: Out<Id>, graph: Id, _flags: u64) -> Code {
    call(|driver| {
        driver.current()?;
        driver.unsafe_for_capture()?;
        let work = copy_of(driver, graph)?;
        store(driver, out, work)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(graph: Id, handle: Id) -> Code {
    call(|driver| {
        let mut work = copy_of(driver, graph)?.into_iter();
        work.try_for_each(|work| launch::submit(driver, handle, work).map(drop))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Id) -> Code {
    call(|driver| driver.graphs.remove(&graph).map(drop).ok_or(Code::INVALID_VALUE))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(graph: Id) -> Code {
    match call(|driver| driver.unsafe_for_capture()) {
        Code::SUCCESS => cuGraphDestroy(graph),
        failure => failure,
    }
}
