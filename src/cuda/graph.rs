//! Stream capture and graphs.

use cudarc::driver::sys::{CUgraph, CUgraphExec, CUstreamCaptureMode};

use super::api::{self, fetch};
use super::{Result, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureMode {
    Global,
    ThreadLocal,
    Relaxed,
}

#[derive(Clone, Copy, Debug)]
pub struct Graph(CUgraph);

#[derive(Clone, Copy, Debug)]
pub struct GraphExec(CUgraphExec);

// SAFETY: a handle is only a name, and no two threads use one graph at once.
unsafe impl Send for Graph {}
// SAFETY: as above.
unsafe impl Send for GraphExec {}

impl Stream {
    pub fn begin_capture(self, mode: CaptureMode) -> Result {
        let mode = match mode {
            CaptureMode::Global => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            CaptureMode::ThreadLocal => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
            CaptureMode::Relaxed => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        };
        // SAFETY: the handle came from the driver.
        unsafe { api::cuStreamBeginCapture_v2(self.0, mode) }
    }

    pub fn end_capture(self) -> Result<Graph> {
        // SAFETY: the pointer is to a live handle.
        fetch(|graph| unsafe { api::cuStreamEndCapture(self.0, graph) }).map(Graph)
    }
}

impl Graph {
    pub fn instantiate(self) -> Result<GraphExec> {
        // SAFETY: the pointer is to a live handle.
        fetch(|exec| unsafe { api::cuGraphInstantiateWithFlags(exec, self.0, 0) }).map(GraphExec)
    }

    pub fn destroy(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuGraphDestroy(self.0) }
    }
}

impl GraphExec {
    pub fn launch(self, stream: Stream) -> Result {
        // SAFETY: both handles came from the driver.
        unsafe { api::cuGraphLaunch(self.0, stream.0) }
    }

    pub fn destroy(self) -> Result {
        // SAFETY: the handle came from the driver.
        unsafe { api::cuGraphExecDestroy(self.0) }
    }
}
