//! The shim's tallies of waits and the loads of modules, gathered by the line that made them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use tiny_sort::stable::sort_by_key;

use super::area::Area;
use super::sites::{self, SiteResolver};
use crate::abi::record::{CallEvent, LoadContext, SITES, Site};
use crate::abi::{Call, Code, Role};
use crate::collect::helpers::Helpers;
use crate::evidence::{Account, CallSpan, Frame, Language, Place, Process, Stacks, Times};

use crate::history::loads::{Load, Loader, ModuleLoads};

/// So many sites are looked up at a time, which keeps a tick short.
const BATCH: usize = 1024;
const MOST_CACHED_FRAMES: usize = 8192;

pub struct LineCollector {
    /// The end of the warm-up, until it has come.
    warm_ns: Option<u64>,
    /// The sites up to this one have been seen. Once the process has ended, `last` is the last.
    seen: u32,
    last: Option<u32>,
    /// Other sites whose places are needed: by id whether that is so, and those that are not yet in a batch.
    is_wanted: Vec<bool>,
    wanted: Vec<u32>,
    /// The sites whose native frames are being named.
    batch: Vec<u32>,
    resolver: SiteResolver,
    /// By the id of their list, which many sites share.
    native: Stacks,
    python: HashMap<(u32, u32, u64), Frame>,
    places: HashSet<Arc<Place>>,
    sites: BTreeMap<u32, Placed>,
    loads: ModuleLoads,
    /// The last look that found no launch: the sites that there were, and its time.
    before_launches: (u32, u64),
    first_launch_ns: Option<u64>,
    /// Whether a call has come through the native frames of a Python interpreter.
    has_seen_python: bool,
}

struct Placed {
    place: Arc<Place>,
    /// It is the same for the driver calls that one call on the program's line makes.
    operation: u64,
    loader: Loader,
}

impl LineCollector {
    pub fn new(warm_ns: u64, now_ns: u64) -> Self {
        Self {
            warm_ns: Some(warm_ns).filter(|&ns| ns > now_ns),
            seen: 0,
            last: None,

            is_wanted: Vec::new(),
            wanted: Vec::new(),
            batch: Vec::new(),
            resolver: SiteResolver::default(),
            native: Stacks::default(),
            python: HashMap::new(),
            places: HashSet::new(),
            sites: BTreeMap::new(),
            loads: ModuleLoads::default(),
            before_launches: (0, 0),
            first_launch_ns: None,
            has_seen_python: false,
        }
    }

    /// Call it on each tick while the process runs.
    pub fn look(&mut self, area: &Area, now_ns: u64) {
        if self.warm_ns.take_if(|warm_ns| now_ns >= *warm_ns).is_some() {
            for (_, Site { waits, idle_ns, .. }) in area.sites.all() {
                let counters = [&waits.count, &waits.total_ns, &waits.max_ns, idle_ns];
                counters.into_iter().for_each(|counter| counter.store(0, Relaxed));
            }
            area.sites.uncounted.store(0, Relaxed);
        }
        if self.first_launch_ns.is_none() {
            let ((checked, checked_ns), count) = (self.before_launches, area.sites.count());
            // A site that is still being written has no call yet, and waits for the next look.
            let calls = Vec::from_iter((checked + 1..=count).map_while(|id| call_at(area, id)));
            match calls.iter().any(|call| call.role() == Role::Launch) {
                true => self.first_launch_ns = Some(checked_ns),
                false => self.before_launches = (checked + calls.len() as u32, now_ns),
            }
        }
    }

    pub fn end(&mut self, area: &Area) {
        self.last = Some(area.sites.count());
    }

    pub fn is_asking(&self) -> bool {
        !self.batch.is_empty()
            || !self.wanted.is_empty()
            || !self.loads.new_sites.is_empty()
            || self.last.is_some_and(|last| self.seen < last)
    }

    /// Has a site looked up that is not one of a wait or a load.
    #[inline]
    pub fn want(&mut self, site: u32) {
        let index = site as usize;
        if (1..SITES).contains(&index) && self.is_wanted.get(index) != Some(&true) {
            self.is_wanted.resize(self.is_wanted.len().max(index + 1), false);
            self.is_wanted[index] = true;
            self.wanted.push(site);
        }
    }

    pub fn place_of(&self, site: u32) -> Option<Place> {
        self.sites.get(&site).map(|placed| Place::clone(&placed.place))
    }

    /// Looks up the new sites while the program runs, so that little is left when it ends.
    pub fn look_up_sites(&mut self, area: &Area, pid: u32, helpers: &Helpers) {
        if self.batch.is_empty() {
            self.begin_batch(area);
        }
        self.resolver.tick(pid, helpers, &mut self.native);
        if !self.resolver.is_asking() {
            for id in std::mem::take(&mut self.batch) {
                let placed = area.sites.get(id).map(|site| self.place(site, area));
                self.sites.extend(placed.map(|placed| (id, placed)));
            }
            area.sites.looked_up.store(self.seen, Relaxed);
        }
    }

    fn begin_batch(&mut self, area: &Area) {
        self.batch = std::mem::take(&mut self.loads.new_sites);
        self.batch.extend(self.wanted.drain(self.wanted.len().saturating_sub(BATCH)..));
        self.batch.retain(|id| !self.sites.contains_key(id));
        let last = self.last.unwrap_or_else(|| area.sites.count());
        while self.seen < last && self.batch.len() < BATCH {
            let id = self.seen + 1;
            match call_at(area, id) {
                // It is still being written.
                None if self.last.is_none() => break,
                Some(call) if may_wait(call) => self.batch.push(id),
                _ => {}
            }
            self.seen = id;
        }
        for site in self.batch.iter().filter_map(|&id| area.sites.get(id)) {
            self.resolver.want_native(site.native.load(Relaxed), area, &mut self.native);
        }
    }

    fn place(&mut self, site: &Site, area: &Area) -> Placed {
        if self.python.len() > MOST_CACHED_FRAMES {
            self.python.clear();
        }
        let list = site.python.load(Relaxed);
        for frame in sites::python_frames(area, list) {
            let key = (frame.file, frame.name, frame.position);
            self.python.entry(key).or_insert_with(|| sites::python_frame(area, frame));
        }
        let python = sites::python_frames(area, list)
            .filter_map(|frame| self.python.get(&(frame.file, frame.name, frame.position)));
        let native = self.native.frames(Some(site.native.load(Relaxed)));
        let frames: Vec<_> =
            native.take_while(|frame| sites::is_shown(frame, list != 0)).chain(python).collect();

        self.has_seen_python |= frames.iter().any(|frame| frame.runs_python());
        let (inner, outer) = frames.split_at(Place::index_in(&frames).unwrap_or(0));
        let is_binding = site.native.load(Relaxed) != 0
            && inner.first().is_some_and(|frame| frame.language == Language::Python);
        let place = if is_binding { Place::of_python_binding(&frames) } else { Place::of(&frames) };
        // A list of Python frames tells one call on a line from another, and so does an address.
        // Within a library that is written in Python, the list differs for each driver call.
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let operation = match inner.iter().any(|frame| frame.language == Language::Python) {
            true => {
                let within =
                    place.within.as_ref().map(|frame| match is_binding && frame == inner[0] {
                        true => Frame { line: None, ..frame.clone() },
                        false => frame.clone(),
                    });
                hasher.hash_one((outer, &place.through, within))
            }
            false => {
                hasher.hash_one((list, Vec::from_iter(outer.iter().map(|frame| frame.address))))
            }
        };

        let place = self.places.get(&place).cloned().unwrap_or_else(|| Arc::new(place));
        self.places.insert(place.clone());
        Placed { place, operation, loader: Loader::of(inner) }
    }

    /// Follows the loads of modules, and the look-ups that give their kernels' names.
    pub fn on_return(&mut self, call: &CallSpan, event: &CallEvent, area: &Area) {
        if call.code != Code::SUCCESS || self.warm_ns.is_some_and(|ns| call.began_ns < ns) {
            return;
        }
        match call.call.role() {
            Role::Load => {
                let LoadContext { last_site, gap_ns } = LoadContext::from_word(event.extra);
                let (caller, gap) = (caller_of(area, event.site), Duration::from_nanos(gap_ns));
                self.loads.on_load(Load { call, caller: caller.as_deref(), last_site, gap });
            }
            Role::Resolve => self.loads.on_look_up(call),
            _ => {}
        }
    }

    /// Brings the process's evidence up to date.
    pub fn count(&self, area: &Area, process: &mut Process) {
        process.first_launch_ns = self.first_launch_ns;
        process.loads = self
            .loads
            .by_line(|site| self.sites.get(&site).map(|placed| (&*placed.place, placed.loader)));
        let has_python = self.has_seen_python || area.has_python.load(Relaxed) != 0;
        process.losses.interpreters = (has_python && area.reads_python.load(Relaxed) == 0).into();
        process.lines = Default::default();
        if self.warm_ns.is_some() {
            return;
        }
        process.lines.left_out = area.sites.uncounted.load(Relaxed);
        let mut counted = Vec::new();
        for (id, site) in area.sites.all() {
            let [total, longest, idle] = [&site.waits.total_ns, &site.waits.max_ns, &site.idle_ns]
                .map(|ns| Duration::from_nanos(ns.load(Relaxed)));
            let times = Times { count: site.waits.count.load(Relaxed), total, longest };
            match self.sites.get(&id).zip(call_at(area, id)) {
                _ if times.count == 0 => {}
                Some((placed, call)) => counted.push((placed, call, Account { times, idle })),
                None if self.last.is_some_and(|last| id <= last) => {
                    process.lines.left_out += times.count
                }
                None => {}
            }
        }
        // A library's copy knows best what the line asked for, so explicit waits come last.
        sort_by_key(&mut counted, |(placed, call, _)| {
            (placed.operation, call.is_explicit_wait(), *call)
        });
        let is_same_line = |a: &Placed, b: &Placed| a.place.location == b.place.location;
        for sites in
            counted.chunk_by(|a, b| a.0.operation == b.0.operation && is_same_line(a.0, b.0))
        {
            let (mut whole, mut calls, mut count) = (Account::default(), Vec::new(), 0);
            for same in sites.chunk_by(|a, b| a.1 == b.1) {
                calls.push(same[0].1);
                same.iter().for_each(|site| whole.add(site.2));
                count = same.iter().map(|site| site.2.times.count).sum::<u64>().max(count);
            }
            // A copy and the synchronize that follows it are one wait.
            whole.times.count = count;
            process.lines.count((sites[0].0.place.clone(), calls), whole);
        }
    }
}

fn call_at(area: &Area, site: u32) -> Option<Call> {
    Call::from_number(area.sites.get(site)?.call.load(Acquire))
}

fn may_wait(call: Call) -> bool {
    matches!(call.role(), Role::Wait | Role::Copy | Role::CopyAsync) || call.waits_for_context()
}

/// The file of the code that called the driver.
fn caller_of(area: &Area, site: u32) -> Option<String> {
    let list =
        area.sites.get(site).map(|site| site.native.load(Relaxed)).filter(|&list| list != 0)?;
    area.text(area.sites.arena.frames(list).next()?.file)
}
