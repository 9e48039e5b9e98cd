//! The streams and buffers that the cases share. Each is made when it is first needed.

use std::cell::{Cell, OnceCell};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::cuda::{
    self, CaptureMode, DeviceMemory, Graph, HostMemory, Kernels, Library, Mapped, StampCell, Stream,
};
use crate::probe::worker::Rig;
use crate::probe::worker::protocol::Failure;

/// Large enough that the driver cannot stage a pageable copy of it.
pub const LARGE: usize = 64 << 20;
/// One for each case that registers memory.
const REGISTRABLE_BUFFERS: usize = 2;
const MOST_STREAMS_KEPT: usize = 2000;

pub struct Bench {
    pub rig: &'static Rig,
    /// The stream that the latch holds.
    pub held: Stream,
    /// A free, non-blocking stream.
    pub other: Stream,
    cell: Mapped<StampCell>,
    device: OnceCell<DeviceMemory>,
    pinned: OnceCell<HostMemory>,
    pageable: OnceCell<HostMemory>,
    registrable: [OnceCell<HostMemory>; REGISTRABLE_BUFFERS],
    registrations: Cell<usize>,
    streams_kept: Cell<usize>,
    ptx_path: OnceCell<&'static CStr>,
}

fn once<T: Copy>(
    cell: &OnceCell<T>,
    make: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Failure> {
    match cell.get() {
        Some(&made) => Ok(made),
        None => make().map(|made| *cell.get_or_init(|| made)),
    }
}

impl Bench {
    pub fn new(rig: &'static Rig, held: Stream) -> Result<Self, Failure> {
        let bench = Self {
            rig,
            held,
            other: Stream::non_blocking()?,
            cell: Mapped::new()?,
            device: OnceCell::new(),
            pinned: OnceCell::new(),
            pageable: OnceCell::new(),
            registrable: Default::default(),
            registrations: Cell::new(0),
            streams_kept: Cell::new(0),
            ptx_path: OnceCell::new(),
        };
        bench.launcher(rig.kernels, bench.other)()?;
        bench.other.synchronize()?;
        Ok(bench)
    }

    /// A call that launches a kernel which ends at once.
    pub fn launcher(
        &self,
        kernels: Kernels,
        stream: Stream,
    ) -> impl Fn() -> cuda::Result + Copy + Send + use<> {
        let cell = self.cell;
        move || kernels.stamp(stream, cell, 0, Duration::ZERO)
    }

    /// A launcher, on the other stream, of a kernel that the driver may not have loaded yet.
    pub fn lazy_launcher(
        &self,
    ) -> Result<impl Fn() -> cuda::Result + Copy + Send + use<>, Failure> {
        let library = Library::from_file(self.ptx_path()?)?;
        Ok(self.launcher(Kernels::find(|name| library.function(name))?, self.other))
    }

    /// A graph of one kernel.
    pub fn graph(&self) -> cuda::Result<Graph> {
        self.other.begin_capture(CaptureMode::ThreadLocal)?;
        self.launcher(self.rig.kernels, self.other)()?;
        self.other.end_capture()
    }

    pub fn device(&self) -> Result<DeviceMemory, Failure> {
        once(&self.device, || Ok(DeviceMemory::allocate(LARGE)?))
    }

    pub fn pinned(&self) -> Result<HostMemory, Failure> {
        once(&self.pinned, || Ok(HostMemory::pinned(LARGE)?))
    }

    pub fn pageable(&self) -> HostMemory {
        *self.pageable.get_or_init(|| HostMemory::pageable(LARGE))
    }

    /// Pageable memory that no other trial in the same window uses.
    pub fn registrable(&self) -> HostMemory {
        self.registrations.set(self.registrations.get() + 1);
        let turn = self.registrations.get() % REGISTRABLE_BUFFERS;
        *self.registrable[turn].get_or_init(|| HostMemory::pageable(4 << 20))
    }

    /// Whether this many more streams may stay alive until the worker ends.
    pub fn may_keep_streams(&self, count: usize) -> bool {
        self.streams_kept.set(self.streams_kept.get() + count);
        self.streams_kept.get() <= MOST_STREAMS_KEPT
    }

    /// A file that holds the kernels' PTX, and is gone when the worker is.
    pub fn ptx_path(&self) -> Result<&'static CStr, Failure> {
        once(&self.ptx_path, || {
            let fd = memfd_create("streamdiag.ptx", MemfdFlags::CLOEXEC)
                .map_err(std::io::Error::from)?;
            let mut file = File::from(fd);
            file.write_all(cuda::PTX.as_bytes())?;
            let path = CString::new(format!("/proc/self/fd/{}", file.into_raw_fd()));
            Ok(&*Box::leak(path.expect("the path has no NUL").into_boxed_c_str()))
        })
    }
}
