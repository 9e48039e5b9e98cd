//! A map of fixed size from handles to words, which takes no lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const WAYS: usize = 8;

/// Each key has one bucket of a few entries. No key is zero, and a value of zero means none.
#[repr(C, align(128))]
pub struct Map<const BUCKETS: usize>([[Entry; WAYS]; BUCKETS]);

#[repr(C)]
struct Entry {
    key: AtomicU64,
    value: AtomicU64,
}

impl<const BUCKETS: usize> Map<BUCKETS> {
    #[inline]
    fn bucket(&self, key: u64) -> &[Entry; WAYS] {
        &self.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % BUCKETS]
    }

    #[inline]
    fn find(&self, key: u64) -> Option<&Entry> {
        self.bucket(key).iter().find(|entry| entry.key.load(Acquire) == key)
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<u64> {
        Some(self.find(key)?.value.load(Acquire)).filter(|&value| value != 0)
    }

    /// Takes a free entry, or one whose value `is_stale`. False if the bucket has neither.
    #[inline]
    pub fn set(&self, key: u64, value: u64, is_stale: impl Fn(u64) -> bool) -> bool {
        let take = |wanted: &dyn Fn(&Entry, u64) -> bool| {
            self.bucket(key).iter().find(|entry| {
                let old = entry.key.load(Relaxed);
                wanted(entry, old) && entry.key.compare_exchange(old, key, Acquire, Relaxed).is_ok()
            })
        };
        let entry = self.find(key).or_else(|| take(&|_, old| old == 0));
        let entry = entry.or_else(|| take(&|entry, _| is_stale(entry.value.load(Relaxed))));
        entry.map(|entry| entry.value.store(value, Release)).is_some()
    }

    pub fn remove(&self, key: u64) {
        if let Some(entry) = self.find(key) {
            entry.value.store(0, Relaxed);
            entry.key.store(0, Release);
        }
    }
}
