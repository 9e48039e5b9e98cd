//! Every case of `calls` and `latch --call`.

use super::bench::LARGE;
use super::{Bench, Case, Trial};
use crate::abi::Call::{self, *};
use crate::cuda::{
    self, Context, DeviceMemory, Event, HostMemory, Kernels, Library, Module, Stream,
};
use crate::probe::worker::protocol::Failure;

const TINY: usize = 64;
const PAGE: usize = 4 << 10;
const MEBIBYTE: usize = 1 << 20;
const MANY_STREAMS: usize = 100;

const FREE_ASYNC: &str = "defer the free, or use cuMemAllocAsync and cuMemFreeAsync";
const PIN: &str = "copy pinned memory asynchronously, on a non-blocking stream";
const LOAD_EARLY: &str = "load and launch every kernel once at start-up";

type Prepared = Result<Trial, Failure>;

const fn case(
    name: &'static str,
    call: Call,
    runtime: &'static str,
    detail: &'static str,
    set_up: fn(&Bench) -> Prepared,
) -> Case {
    let runtime = if runtime.is_empty() { None } else { Some(runtime) };
    Case { name, call, runtime, detail, alternative: None, never_waits: false, set_up }
}

impl Case {
    const fn instead(self, alternative: &'static str) -> Self {
        Self { alternative: Some(alternative), ..self }
    }

    const fn never_waits(self) -> Self {
        Self { never_waits: true, ..self }
    }
}

#[rustfmt::skip]
pub static CATALOGUE: &[Case] = &[
    case("event-record", EventRecord, "cudaEventRecord", "on the held stream", |bench| {
        let (event, held) = (Event::timed()?, bench.held);
        Trial::with_undo(move || event.record(held), move |()| event.destroy())
    }).never_waits(),
    case("event-create", EventCreate, "cudaEventCreate", "one event", |_| {
        Trial::with_undo(Event::timed, Event::destroy)
    }).instead("keep a pool of events"),
    case("event-destroy", EventDestroy, "cudaEventDestroy", "a pending event", |bench| {
        let (event, held) = (Event::timed()?, bench.held);
        Ok(Trial::of(move || event.destroy())?.after(move || event.record(held)))
    }),
    case("event-query", EventQuery, "cudaEventQuery", "a pending event", |bench| {
        on_pending_event(bench, |event| event.is_complete().map(drop))
    }).never_waits(),
    case("event-synchronize", EventSynchronize, "cudaEventSynchronize", "a pending event", |bench| {
        on_pending_event(bench, Event::synchronize)
    }).instead("poll with cuEventQuery, or use cuStreamWaitEvent"),

    case("stream-query", StreamQuery, "cudaStreamQuery", "the held stream", |&Bench { held, .. }| {
        Trial::of(move || held.is_idle().map(drop))
    }).never_waits(),
    case("stream-synchronize", StreamSynchronize, "cudaStreamSynchronize", "the held stream", |&Bench { held, .. }| {
        Trial::of(move || held.synchronize())
    }).instead("poll with cuStreamQuery"),
    case("stream-synchronize-other", StreamSynchronize, "cudaStreamSynchronize", "another stream", |&Bench { other, .. }| {
        Trial::of(move || other.synchronize())
    }),
    case("stream-synchronize-legacy", StreamSynchronize, "cudaStreamSynchronize", "the default stream", |_| {
        Trial::of(|| Stream::LEGACY.synchronize())
    }).instead("create streams with CU_STREAM_NON_BLOCKING"),
    case("ctx-synchronize", CtxSynchronize, "cudaDeviceSynchronize", "the whole context", |_| {
        Trial::of(Context::synchronize)
    }).instead("wait for the one stream or event that matters"),
    case("stream-create", StreamCreate, "cudaStreamCreate", "one stream", |_| {
        Trial::with_undo(Stream::non_blocking, Stream::destroy)
    }).instead("create streams at start-up"),
    case("stream-destroy", StreamDestroy, "cudaStreamDestroy", "an idle stream", |_| {
        let stream = Stream::non_blocking()?;
        Trial::of(move || stream.destroy())
    }),

    case("launch-kernel", LaunchKernel, "cudaLaunchKernel", "a warmed kernel, on the held stream", |bench| {
        Trial::of(bench.launcher(bench.rig.kernels, bench.held))
    }).never_waits(),
    case("launch-host-func", LaunchHostFunc, "cudaLaunchHostFunc", "on the held stream", |&Bench { held, .. }| {
        Trial::of(move || held.launch_host_function(&|| ()))
    }),

    case("mem-alloc", MemAlloc, "cudaMalloc", "64 MiB", |_| {
        Trial::with_undo(|| DeviceMemory::allocate(LARGE), DeviceMemory::free)
    }).instead("use cuMemAllocAsync"),
    case("mem-free", MemFree, "cudaFree", "64 MiB", |_| free(DeviceMemory::allocate(LARGE)?))
        .instead(FREE_ASYNC),
    case("mem-free-small", MemFree, "cudaFree", "64 bytes, the last of their block", |_| {
        free(DeviceMemory::allocate(TINY)?)
    }).instead(FREE_ASYNC),
    case("mem-free-neighbour", MemFree, "cudaFree", "64 bytes, beside a live allocation", |_| {
        let (memory, neighbour) = (DeviceMemory::allocate(TINY)?, DeviceMemory::allocate(TINY)?);
        Trial::with_undo(move || memory.free(), move |()| neighbour.free())
    }).instead(FREE_ASYNC),
    case("mem-free-null", MemFree, "cudaFree", "a null pointer", |_| free(DeviceMemory::NULL)),
    case("mem-alloc-host", MemAllocHost, "cudaMallocHost", "4 MiB", |_| {
        Trial::with_undo(|| HostMemory::pinned(4 * MEBIBYTE), HostMemory::free)
    }).instead("keep a pool of pinned buffers"),
    case("mem-free-host", MemFreeHost, "cudaFreeHost", "4 MiB", |_| {
        let memory = HostMemory::pinned(4 * MEBIBYTE)?;
        Trial::of(move || memory.free())
    }).instead("defer the free, or keep a pool of pinned buffers"),
    case("mem-host-register", MemHostRegister, "cudaHostRegister", "4 MiB", |bench| {
        let memory = bench.registrable();
        Trial::with_undo(move || memory.register(), move |()| memory.unregister())
    }).instead("register buffers at start-up"),
    case("mem-host-unregister", MemHostUnregister, "cudaHostUnregister", "4 MiB", |bench| {
        let memory = bench.registrable();
        memory.register()?;
        Trial::of(move || memory.unregister())
    }).instead("keep the buffer registered"),
    case("mem-alloc-async", MemAllocAsync, "cudaMallocAsync", "1 MiB, on another stream", |&Bench { other, .. }| {
        Trial::with_undo(move || DeviceMemory::allocate_async(MEBIBYTE, other), DeviceMemory::free)
    }),
    case("mem-free-async", MemFreeAsync, "cudaFreeAsync", "1 MiB, on another stream", |bench| {
        let (memory, other) = (pooled(bench)?, bench.other);
        Trial::of(move || memory.free_async(other))
    }),
    case("mem-pool-trim-to", MemPoolTrimTo, "cudaMemPoolTrimTo", "the default pool, to nothing", |bench| {
        pooled(bench)?.free_async(bench.other)?;
        let pool = bench.rig.device.default_pool()?;
        Trial::of(move || pool.trim())
    }),
    case("mem-free-pooled", MemFree, "cudaFree", "a stream-ordered allocation", |bench| free(pooled(bench)?))
        .instead("use cuMemFreeAsync"),
    case("mem-get-info", MemGetInfo, "cudaMemGetInfo", "free and total memory", |_| {
        Trial::of(|| DeviceMemory::available().map(drop))
    }),

    case("memcpy-htod", MemcpyHtoD, "cudaMemcpy", "4 KiB, pageable", |bench| {
        let (device, host) = (bench.device()?, bench.pageable().first(PAGE));
        Trial::of(move || device.upload(host))
    }).instead(PIN),
    case("memcpy-dtoh", MemcpyDtoH, "cudaMemcpy", "4 KiB, pageable", |bench| {
        let (device, host) = (bench.device()?, bench.pageable().first(PAGE));
        Trial::of(move || device.download(host))
    }).instead(PIN),
    case("memcpy-dtod", MemcpyDtoD, "cudaMemcpy", "4 KiB", |bench| {
        let (from, to) = (bench.device()?, DeviceMemory::allocate(PAGE)?);
        Trial::with_undo(move || from.copy_to(to), move |()| to.free())
    }).instead("use cuMemcpyDtoDAsync"),
    case("memset-d8", MemsetD8, "cudaMemset", "4 KiB", |bench| {
        let memory = bench.device()?.first(PAGE);
        Trial::of(move || memory.fill())
    }).instead("use cuMemsetD8Async"),
    case("htod-async-pageable-4k", MemcpyHtoDAsync, "cudaMemcpyAsync", "4 KiB, pageable, on the held stream", |bench| {
        upload(bench, bench.pageable().first(PAGE))
    }).instead(PIN),
    case("htod-async-pageable-1m", MemcpyHtoDAsync, "cudaMemcpyAsync", "1 MiB, pageable, on the held stream", |bench| {
        upload(bench, bench.pageable().first(MEBIBYTE))
    }).instead(PIN),
    case("htod-async-pageable-64m", MemcpyHtoDAsync, "cudaMemcpyAsync", "64 MiB, pageable, on the held stream", |bench| {
        upload(bench, bench.pageable())
    }).instead(PIN),
    case("dtoh-async-pageable", MemcpyDtoHAsync, "cudaMemcpyAsync", "4 KiB, pageable, on the held stream", |bench| {
        download(bench, bench.pageable().first(PAGE), bench.held)
    }).instead(PIN),
    case("dtoh-async-pageable-other", MemcpyDtoHAsync, "cudaMemcpyAsync", "4 KiB, pageable, on another stream", |bench| {
        download(bench, bench.pageable().first(PAGE), bench.other)
    }).instead(PIN),
    case("htod-async-pinned", MemcpyHtoDAsync, "cudaMemcpyAsync", "64 MiB, pinned, on the held stream", |bench| {
        upload(bench, bench.pinned()?)
    }).never_waits(),
    case("dtoh-async-pinned", MemcpyDtoHAsync, "cudaMemcpyAsync", "64 MiB, pinned, on the held stream", |bench| {
        download(bench, bench.pinned()?, bench.held)
    }).never_waits(),

    case("module-load", ModuleLoad, "", "from a PTX file", |bench| {
        let path = bench.ptx_path()?;
        Trial::with_undo(|| Module::from_file(path), Module::unload)
    }).instead(LOAD_EARLY),
    case("module-get-function", ModuleGetFunction, "", "the first look-up in a module", |_| {
        let module = Module::embedded()?;
        Trial::with_undo(move || module.function(c"stamp"), move |_| module.unload())
    }).instead(LOAD_EARLY),
    case("launch-kernel-first", LaunchKernel, "cudaLaunchKernel", "the first launch of a module's kernel", |bench| {
        let module = Module::embedded()?;
        let launch = bench.launcher(Kernels::find(|name| module.function(name))?, bench.other);
        Trial::with_undo(launch, move |()| module.unload())
    }).instead(LOAD_EARLY),
    case("module-unload", ModuleUnload, "", "a module that is not in use", |_| {
        let module = Module::embedded()?;
        Trial::of(move || module.unload())
    }).instead("keep the module until exit"),
    case("library-load-from-file", LibraryLoadFromFile, "cudaLibraryLoadFromFile", "from a PTX file", |bench| {
        let path = bench.ptx_path()?;
        Trial::of(|| Library::from_file(path).map(drop))
    }).instead(LOAD_EARLY),
    case("launch-kernel-lazy", LaunchKernel, "cudaLaunchKernel", "the first launch of a library's kernel", |bench| {
        Trial::of(bench.lazy_launcher()?)
    }).instead(LOAD_EARLY),

    case("graph-instantiate", GraphInstantiate, "cudaGraphInstantiate", "one kernel node", |bench| {
        let graph = bench.graph()?;
        Trial::with_undo(move || graph.instantiate(), move |exec| exec.destroy().and(graph.destroy()))
    }),
    case("graph-launch", GraphLaunch, "cudaGraphLaunch", "on the held stream", |bench| {
        let (exec, held) = (executable(bench)?, bench.held);
        Trial::with_undo(move || exec.launch(held), move |()| exec.destroy())
    }),
    case("graph-exec-destroy", GraphExecDestroy, "cudaGraphExecDestroy", "an idle graph", |bench| {
        let exec = executable(bench)?;
        Trial::of(move || exec.destroy())
    }),

    case("ctx-set-limit", CtxSetLimit, "cudaDeviceSetLimit", "a slightly larger stack", |_| {
        // Every resident thread gets a stack, so even a small step takes megabytes.
        let bytes = Context::stack_limit()?;
        Trial::with_undo(move || Context::set_stack_limit(bytes + 16), move |()| Context::set_stack_limit(bytes))
    }).instead("set limits at start-up"),
    case("ctx-set-cache-config", CtxSetCacheConfig, "cudaDeviceSetCacheConfig", "prefer L1", |_| {
        Trial::with_undo(|| Context::prefer_l1_cache(true), |()| Context::prefer_l1_cache(false))
    }),
    case("stream-create-many", StreamCreate, "cudaStreamCreate", "100 streams in a row", |bench| {
        // The driver reuses destroyed streams, and would then have no need to wait again.
        let keep = bench.may_keep_streams(MANY_STREAMS);
        let create = || (0..MANY_STREAMS).map(|_| Stream::non_blocking()).collect();
        Trial::with_undo(create, move |streams: Vec<_>| {
            streams.into_iter().filter(|_| !keep).try_for_each(Stream::destroy)
        })
    }).instead("create streams at start-up"),
];

fn on_pending_event(bench: &Bench, call: fn(Event) -> cuda::Result) -> Prepared {
    let (event, held) = (Event::timed()?, bench.held);
    Ok(Trial::with_undo(move || call(event), move |()| event.destroy())?
        .after(move || event.record(held)))
}

fn free(memory: DeviceMemory) -> Prepared {
    Trial::of(move || memory.free())
}

fn pooled(bench: &Bench) -> cuda::Result<DeviceMemory> {
    let memory = DeviceMemory::allocate_async(MEBIBYTE, bench.other)?;
    bench.other.synchronize().map(|()| memory)
}

fn upload(bench: &Bench, from: HostMemory) -> Prepared {
    let (device, held) = (bench.device()?, bench.held);
    Trial::of(move || device.upload_async(from, held))
}

fn download(bench: &Bench, to: HostMemory, stream: Stream) -> Prepared {
    let device = bench.device()?;
    Trial::of(move || device.download_async(to, stream))
}

fn executable(bench: &Bench) -> cuda::Result<cuda::GraphExec> {
    let graph = bench.graph()?;
    let exec = graph.instantiate()?;
    graph.destroy().map(|()| exec)
}
