//! Bytes that the supervisor leaves in a process's area for `attach` to read.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

const ROOM: usize = 1 << 22;

#[repr(C)]
pub struct Notice {
    /// It is odd while the rest is being written.
    version: AtomicU64,
    length: AtomicU64,
    bytes: [AtomicU8; ROOM],
}

impl Notice {
    /// Bytes that do not fit leave it empty.
    pub fn write(&self, bytes: &[u8]) {
        let bytes = if bytes.len() <= ROOM { bytes } else { &[] };
        let version = self.version.load(Relaxed) | 1;
        self.version.store(version, Relaxed);
        fence(Release);
        self.length.store(bytes.len() as u64, Relaxed);
        self.bytes.iter().zip(bytes).for_each(|(place, &byte)| place.store(byte, Relaxed));
        self.version.store(version.wrapping_add(1), Release);
    }

    /// None if it was being written meanwhile.
    pub fn read<T: FromIterator<u8>>(&self) -> Option<T> {
        let version = self.version.load(Acquire);
        let bytes = self.bytes.iter().take(self.length.load(Relaxed) as usize);
        let bytes = bytes.map(|byte| byte.load(Relaxed)).collect();
        fence(Acquire);
        (version.is_multiple_of(2) && self.version.load(Relaxed) == version).then_some(bytes)
    }
}
