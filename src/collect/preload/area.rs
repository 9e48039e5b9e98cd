//! The supervisor's side of a watched program's record.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::process::{Resource, getrlimit};

use super::{Settings, poll_gap};
use crate::abi::clock;
use crate::abi::record::{
    AREA_BYTES, Header, MARKS_ALL, MARKS_AUTO, MARKS_OFF, PAGE, PROCESSES, Process, READY,
    RECORD_VARIABLE, TOKEN_BYTES,
};
use crate::evidence::Marks;

pub struct Record {
    header_file: File,
    header: MmapRaw,
    files: Vec<File>,
    /// Private for another supervisor's record, which must not be changed.
    sharing: MapFlags,
    /// A part of the record's name, which no other record has.
    pub token: String,
}

impl Record {
    pub fn create(Settings { limits, marks, .. }: Settings) -> io::Result<Rc<Self>> {
        let token = format!("{:0TOKEN_BYTES$x}", RandomState::new().hash_one(0));
        let create = |size: usize| -> io::Result<File> {
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
            let file = File::from(memfd_create(format!("gpu-streamdiag-{token}"), flags)?);
            file.set_len(size as u64)?;
            Ok(fcntl_add_seals(&file, SealFlags::SHRINK).map(|()| file)?)
        };
        let largest = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let per_file = (largest / AREA_BYTES as u64).min(PROCESSES as u64) as usize;
        if per_file == 0 {
            let needed = AREA_BYTES.div_ceil(1 << 20);
            return Err(io::Error::other(format!(
                "it is a sparse file in memory, and needs a file size limit (ulimit -f) of {needed} MiB or more"
            )));
        }
        let files = (0..PROCESSES.div_ceil(per_file)).map(|_| create(per_file * AREA_BYTES));
        let (files, header_file) =
            (files.collect::<io::Result<_>>()?, create(size_of::<Header>())?);
        let header = MmapOptions::new().map_raw(&header_file)?;
        let record = Self { header_file, header, files, sharing: MapFlags::SHARED, token };

        let header = record.header();
        header.area_bytes.store(AREA_BYTES as u64, Relaxed);
        header.threshold_ns.store(clock::nanos(limits.threshold), Relaxed);
        header.poll_gap_ns.store(clock::nanos(poll_gap(limits)), Relaxed);
        header.heartbeat_ns.store(clock::now_ns(), Relaxed);
        let marks = match marks {
            Marks::Auto => MARKS_AUTO,
            Marks::All => MARKS_ALL,
            Marks::Off => MARKS_OFF,
        };
        header.marks.store(marks, Relaxed);
        header.areas_per_file.store(per_file as u32, Relaxed);
        for (fd, file) in header.files.iter().zip(&record.files) {
            fd.store(file.as_raw_fd() as u32, Relaxed);
        }
        Ok(Rc::new(record))
    }

    /// Another supervisor's record, if it is of this build's layout. `open` opens one of its descriptors.
    pub fn visit(
        token: &str,
        header_fd: u32,
        open: impl Fn(u32) -> Option<File>,
    ) -> Option<Rc<Self>> {
        let header_file = open(header_fd)?;
        let header = MmapOptions::new().map_raw_read_only(&header_file).ok();
        let header = header.filter(|header| header.len() == size_of::<Header>())?;
        let sharing = MapFlags::PRIVATE | MapFlags::NORESERVE;
        let mut record =
            Self { header_file, header, files: Vec::new(), sharing, token: token.into() };
        let header = record.header();
        (header.area_bytes.load(Relaxed) == AREA_BYTES as u64).then_some(())?;
        let fds = header.files[..=header.place_of(PROCESSES - 1).0].iter();
        record.files = fds.map(|fd| open(fd.load(Relaxed))).collect::<Option<_>>()?;
        Some(Rc::new(record))
    }

    /// The area of a process that runs, which is left to its own supervisor to free.
    pub fn area_of(self: &Rc<Self>, pid: u32) -> Option<Area> {
        let index =
            self.header().owners.iter().rposition(|owner| owner.load(Relaxed) & !READY == pid)?;
        Some(Area { record: self.clone(), index, room: self.map(index).ok()?, is_in_use: true })
    }

    /// The program inherits no descriptor, so it may close any that it likes.
    pub fn configure(&self, command: &mut Command) {
        let path = format!("/proc/{}/fd/{}", std::process::id(), self.header_file.as_raw_fd());
        command.env(OsStr::from_bytes(RECORD_VARIABLE.to_bytes()), self.token.clone() + &path);
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and long enough, and a header is made of atomics.
        unsafe { &*self.header.as_ptr().cast() }
    }

    /// Whether a process has claimed an area, even if it has not been opened yet.
    pub fn has_area_for(&self, pid: u32) -> bool {
        self.header().owners.iter().any(|owner| owner.load(Relaxed) & !READY == pid)
    }

    /// Opens each area that a process has claimed since the last call, and gives its process id.
    pub fn new_areas(self: &Rc<Self>) -> impl Iterator<Item = (u32, Area)> {
        self.header().owners.iter().enumerate().filter_map(|(index, owner)| {
            let pid = Some(owner.load(Acquire)).filter(|owner| owner & READY != 0)? & !READY;
            owner.store(pid, Relaxed);
            let Ok(room) = self.map(index) else {
                self.header().dropped_processes.fetch_add(1, Relaxed);
                return None;
            };
            Some((pid, Area { record: self.clone(), index, room, is_in_use: false }))
        })
    }

    /// The program can write to the header, so the layout is worked out again here.
    fn place_of(&self, area: usize) -> (&File, u64) {
        let per_file = self.files[0]
            .metadata()
            .map_or(1, |metadata| metadata.len() as usize / AREA_BYTES)
            .max(1);
        (&self.files[area / per_file % self.files.len()], (area % per_file * AREA_BYTES) as u64)
    }

    /// Maps an area at the first aligned address of a slightly larger mapping.
    fn map(&self, area: usize) -> io::Result<MmapRaw> {
        let room =
            MmapRaw::from(MmapOptions::new().len(AREA_BYTES + PAGE).no_reserve_swap().map_anon()?);
        let ((file, offset), access) = (self.place_of(area), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: it replaces only a part of the mapping above, which nothing has used.
        unsafe {
            mmap(
                aligned(&room).cast(),
                AREA_BYTES,
                access,
                self.sharing | MapFlags::FIXED,
                file,
                offset,
            )
        }?;
        Ok(room)
    }
}

fn aligned(room: &MmapRaw) -> *mut u8 {
    room.as_mut_ptr().map_addr(|address| address.next_multiple_of(PAGE))
}

/// One process's area. Dropping it frees it for another, so it is kept until the process is gone.
pub struct Area {
    record: Rc<Record>,
    index: usize,
    room: MmapRaw,
    /// Set for a process that runs on, whose area must stay as it is.
    pub is_in_use: bool,
}

impl Deref for Area {
    type Target = Process;

    fn deref(&self) -> &Process {
        // SAFETY: the mapping is aligned and long enough, and any bytes are a valid area.
        unsafe { &*aligned(&self.room).cast() }
    }
}

impl Area {
    pub fn has_trace(&self) -> bool {
        self.record.header().finds_races.load(Relaxed) != 0
    }

    /// A text in the arena.
    pub fn text(&self, id: u32) -> Option<String> {
        (id != 0)
            .then(|| String::from_utf8_lossy(&Vec::from_iter(self.sites.arena.text(id))).into())
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        let (file, offset) = self.record.place_of(self.index);
        let erase = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if !self.is_in_use && fallocate(file, erase, offset, AREA_BYTES as u64).is_ok() {
            self.record.header().owners[self.index].store(0, Release);
        }
    }
}
