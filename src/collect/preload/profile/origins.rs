//! What a launch's stack and kernel say about its part in a step.

use std::sync::atomic::Ordering::Relaxed;

use crate::abi::record::{Arena, SiteFrame};
use crate::collect::preload::area::Area;
use crate::collect::preload::sites;
use crate::history::profile::{IdMap, Launch};

const OPTIMIZERS: [&str; 2] = ["/torch/optim/optimizer.py", "/keras/src/optimizers/"];
/// The first call of a jitted function goes through JAX's Python code, and ends in this file. The
/// later ones come straight from the caller.
const FIRST_JIT_CALL: &str = "/jax/_src/interpreters/pxla.py";
const JAX: &str = "/jax/_src/";
/// XLA's autotuner checks each candidate with a kernel that has one of these in its name.
const TUNERS: [&str; 2] = ["RedzoneAllocatorKernel", "redzone_checker"];

#[derive(Default)]
pub struct Origins {
    /// By site.
    known: Vec<Option<Origin>>,
    /// By the text of a file's name.
    files: IdMap<File>,
    /// By the text of a kernel's name.
    tuners: IdMap<bool>,
    /// The first site with each hash of a stack.
    callers: IdMap<u32>,
}

#[derive(Clone, Copy)]
struct Origin {
    is_optimizers: bool,
    caller: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum File {
    Optimizer,
    FirstJitCall,
    Jax,
    Other,
}

impl Origins {
    #[inline]
    pub fn classify(&mut self, area: &Area, launch: &mut Launch) {
        let known = self.tuners.get(&launch.name.into()).copied();
        launch.is_tuners = known.unwrap_or_else(|| self.learn_kernel(area, launch.name));
        let known = self.known.get(launch.site as usize).copied().flatten();
        if let Some(origin) = known.or_else(|| self.learn_site(area, launch.site)) {
            (launch.is_optimizers, launch.caller) = (origin.is_optimizers, origin.caller);
        }
    }

    #[cold]
    fn learn_kernel(&mut self, area: &Area, name: u32) -> bool {
        let is_tuner =
            area.text(name).is_some_and(|name| TUNERS.iter().any(|part| name.contains(part)));
        self.tuners.insert(name.into(), is_tuner);
        is_tuner
    }

    #[cold]
    fn learn_site(&mut self, area: &Area, id: u32) -> Option<Origin> {
        let site = area.sites.get(id)?;
        let frames = sites::python_frames(area, site.python.load(Relaxed));
        let frames = Vec::from_iter(frames.map(|frame| (self.file(area, frame.file), frame)));
        let is_first_call = frames.first().is_some_and(|own| own.0 == File::FirstJitCall);
        let is_in_jax = |own: &&(File, _)| matches!(own.0, File::FirstJitCall | File::Jax);
        let stack = frames.iter().skip_while(|own| is_first_call && is_in_jax(own));
        let words = stack.flat_map(|&(_, SiteFrame { file, name, position })| {
            [u64::from(file) << 32 | u64::from(name), position]
        });
        let rest = [&site.call, &site.range, &site.native].map(|word| word.load(Relaxed).into());
        let hash = words.chain(rest).fold(0, Arena::mix);
        let origin = Origin {
            is_optimizers: frames.iter().any(|own| own.0 == File::Optimizer),
            caller: *self.callers.entry(hash).or_insert(id),
        };
        self.known.resize(self.known.len().max(id as usize + 1), None);
        self.known[id as usize] = Some(origin);
        Some(origin)
    }

    fn file(&mut self, area: &Area, text: u32) -> File {
        *self.files.entry(text.into()).or_insert_with(|| {
            match area.text(text).unwrap_or_default() {
                path if OPTIMIZERS.iter().any(|part| path.contains(part)) => File::Optimizer,
                path if path.ends_with(FIRST_JIT_CALL) => File::FirstJitCall,
                path if path.contains(JAX) => File::Jax,
                _ => File::Other,
            }
        })
    }
}
