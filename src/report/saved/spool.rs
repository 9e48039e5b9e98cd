//! Keeping many reports in a temporary file, in the order in which they began.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use crate::report::model::{Report, Verdict};

/// Up to this size, no file is needed.
const IN_MEMORY: usize = 4 << 20;

pub struct Spool {
    file: RefCell<SpooledTempFile>,
    entries: Vec<Entry>,
}

struct Entry {
    line: u64,
    offset: u64,
    length: usize,
    verdict: Verdict,
    exit_code: u8,
}

impl Spool {
    pub fn new() -> Self {
        Self { file: RefCell::new(SpooledTempFile::new(IN_MEMORY)), entries: Vec::new() }
    }

    /// Interleaved reports do not end in the order in which they began, so `line` decides it.
    pub fn push(&mut self, line: u64, report: &Report) -> io::Result<()> {
        let (json, file) = (serde_json::to_vec(report)?, self.file.get_mut());
        let offset = file.seek(SeekFrom::End(0))?;
        file.write_all(&json)?;
        let (verdict, exit_code) = (report.verdict, report.exit_code());
        let position = self.entries.partition_point(|entry| entry.line <= line);
        self.entries
            .insert(position, Entry { line, offset, length: json.len(), verdict, exit_code });
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn keep_only(&mut self, position: usize) {
        self.entries = vec![self.entries.swap_remove(position)];
    }

    /// That of the report with the worst verdict.
    pub fn exit_code(&self) -> u8 {
        self.entries.iter().max_by_key(|entry| entry.verdict).map_or(0, |entry| entry.exit_code)
    }

    pub fn iter(&self) -> impl Iterator<Item = io::Result<Report>> {
        self.entries.iter().map(|entry| {
            let (mut file, mut json) = (self.file.borrow_mut(), vec![0; entry.length]);
            file.seek(SeekFrom::Start(entry.offset))?;
            file.read_exact(&mut json)?;
            Ok(serde_json::from_slice(&json)?)
        })
    }
}
