//! The supervisor's side of a watched program's record.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};

use super::Limits;
use crate::abi::Code;
use crate::abi::clock;
use crate::abi::record::{
    Header, PROCESSES, Process, READY, RECORD_VARIABLE, TOKEN_BYTES, offset_of,
};

pub struct Record {
    file: File,
    header: MmapRaw,
    /// A part of the record's name, which no other record has.
    pub token: String,
}

impl Record {
    pub fn create(limits: Limits) -> io::Result<Arc<Self>> {
        let token = format!("{:0TOKEN_BYTES$x}", RandomState::new().hash_one(0));
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create(format!("gpu-streamdiag-{token}"), flags)?);
        let size = offset_of(PROCESSES) as u64;
        file.set_len(size)?;
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let header = MmapOptions::new().len(size_of::<Header>()).map_raw(&file)?;
        let record = Self { file, header, token };

        let header = record.header();
        header.size.store(size, Relaxed);
        header.threshold_ns.store(clock::nanos(limits.threshold), Relaxed);
        header.poll_gap_ns.store(clock::nanos(limits.poll_gap()), Relaxed);
        header.heartbeat_ns.store(clock::now_ns(), Relaxed);
        for code in
            (0..64 * header.sticky_codes.len() as u32).filter(|&code| Code(code).is_sticky())
        {
            header.sticky_codes[code as usize / 64].fetch_or(1 << (code % 64), Relaxed);
        }
        Ok(Arc::new(record))
    }

    /// The program inherits no descriptor, so it may close any that it likes.
    pub fn configure(&self, command: &mut Command) {
        let path = format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd());
        command.env(OsStr::from_bytes(RECORD_VARIABLE.to_bytes()), self.token.clone() + &path);
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and long enough, and a header is made of atomics.
        unsafe { &*self.header.as_ptr().cast() }
    }

    /// Opens each area that a process has claimed since the last call, and gives its process id.
    pub fn new_areas(self: &Arc<Self>) -> impl Iterator<Item = (u32, Area)> {
        self.header().owners.iter().enumerate().filter_map(|(index, owner)| {
            let pid = Some(owner.load(Acquire)).filter(|owner| owner & READY != 0)? & !READY;
            owner.store(pid, Relaxed);
            let mut options = MmapOptions::new();
            options.offset(offset_of(index) as u64).len(size_of::<Process>());
            let Ok(map) = options.map_raw(&self.file) else {
                self.header().dropped_processes.fetch_add(1, Relaxed);
                return None;
            };
            Some((pid, Area { record: self.clone(), index, map }))
        })
    }
}

/// One process's area. Dropping it frees it for another, so it is kept until the process is gone.
pub struct Area {
    pub record: Arc<Record>,
    index: usize,
    map: MmapRaw,
}

impl Deref for Area {
    type Target = Process;

    fn deref(&self) -> &Process {
        // SAFETY: the mapping is page-aligned and long enough, and any bytes are a valid area.
        unsafe { &*self.map.as_ptr().cast() }
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        let (start, length) = (offset_of(self.index) as u64, self.map.len() as u64);
        let erase = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if fallocate(&self.record.file, erase, start, length).is_ok() {
            self.record.header().owners[self.index].store(0, Release);
        }
    }
}
