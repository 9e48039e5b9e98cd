//! A process's address space: what it has mapped, and its memory.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use proc_maps::MapRange;

use super::Survey;
use crate::abi::SHIM_NAME;
use crate::system::procfs::{self, Stat};

pub struct Space {
    pub pid: u32,
    /// A thread that is alive. Once the first one has ended, `/proc/PID` shows no memory.
    pub task: u32,
    maps: Vec<MapRange>,
    memory: io::Result<File>,
}

pub fn live_task(pid: u32) -> u32 {
    let is_alive = |&tid: &u32| Stat::of_thread(pid, tid).is_some_and(|stat| !stat.has_ended);
    Some(pid)
        .filter(is_alive)
        .or_else(|| procfs::threads(pid).into_iter().find(is_alive))
        .unwrap_or(pid)
}

fn file_name(map: &MapRange) -> Option<&str> {
    map.filename().and_then(Path::file_name)?.to_str()
}

impl Space {
    pub fn of(pid: u32) -> Self {
        let task = live_task(pid);
        let maps = proc_maps::get_process_maps(task as i32).unwrap_or_default();
        Self { pid, task, maps, memory: File::open(format!("/proc/{task}/mem")) }
    }

    pub fn first_address(&self) -> u64 {
        self.maps.first().map_or(0, |map| map.start() as u64)
    }

    pub fn mapping(&self, address: u64) -> Option<(&MapRange, Range<u64>)> {
        let map =
            self.maps[..self.maps.partition_point(|map| map.start() as u64 <= address)].last()?;
        let range = map.start() as u64..(map.start() + map.size()) as u64;
        range.contains(&address).then_some((map, range))
    }

    /// The first mapping of the same file as `map`, which has the file's headers.
    pub fn start_of(&self, map: &MapRange) -> Option<&MapRange> {
        self.maps.iter().rfind(|other| {
            other.start() <= map.start() && other.inode == map.inode && other.offset == 0
        })
    }

    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory.as_ref().map_err(io::Error::kind)?.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.memory.as_ref().ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(u64::from_ne_bytes(bytes))
    }

    /// The first mapping of each file whose name, without its folder, passes a test.
    pub fn starts(&self, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &MapRange> {
        self.maps
            .iter()
            .filter(move |map| map.offset == 0 && file_name(map).is_some_and(&is_wanted))
    }

    pub fn is_forbidden(&self) -> bool {
        self.memory.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    /// The names of the mapped files, without their folders.
    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        self.maps.iter().filter_map(file_name)
    }

    /// Each mapped file, and where its first byte lies.
    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        let firsts = self.maps.iter().filter(|map| map.offset == 0);
        firsts.filter_map(|map| Some((map.filename()?, map.start() as u64)))
    }

    pub fn survey(&self) -> Survey {
        let command = fs::read(format!("/proc/{}/cmdline", self.task)).unwrap_or_default();
        let has_driver = self.file_names().any(|name| name.starts_with("libcuda.so"));
        let is_drivers =
            |tid| Stat::of_thread(self.pid, tid).is_some_and(|stat| stat.name.starts_with("cuda"));
        let records = self.file_names().filter(|name| name.starts_with("memfd:gpu-streamdiag-"));
        Survey {
            command: String::from_utf8_lossy(&command).trim_end_matches('\0').replace('\0', " "),
            is_readable: !self.maps.is_empty(),
            is_forbidden: self.is_forbidden(),
            has_driver,
            has_started_driver: has_driver
                && procfs::threads(self.pid)
                    .into_iter()
                    .filter(|&tid| tid != self.pid)
                    .any(is_drivers),
            has_shim: self.file_names().any(|name| name.starts_with(SHIM_NAME)),
            records: records.map(Into::into).collect(),
        }
    }
}
