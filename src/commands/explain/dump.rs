//! The GPU core dumps among the files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use object::elf::ELFMAG;

use crate::evidence::Job;
use crate::inspect::dump;

/// Whether a file begins as a dump does. Nothing is taken from a pipe, which can hold no dump.
pub fn is_elf(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    if fs::metadata(path)?.is_file() {
        File::open(path)?.take(ELFMAG.len() as u64).read_to_end(&mut start)?;
    }
    Ok(start == ELFMAG)
}

pub fn add(path: &Path, job: &mut Job) -> anyhow::Result<()> {
    job.dumps.push(dump::open(path)?);
    Ok(())
}
