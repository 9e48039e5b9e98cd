//! A cubin's line table. With `-lineinfo` there is no `.debug_info`, so it is read on its own.

use std::collections::HashMap;

use addr2line::gimli::{
    self, AttributeValue, DebugLine, DebugLineOffset, DwLne, EndianSlice, LineInstruction,
    LineProgramHeader, LineRow, LittleEndian,
};

/// NVIDIA's own opcode. It gives the row of the sequence, counted from 1, into which the next rows
/// are inlined, or 0 for none.
const INLINED_CALL: DwLne = DwLne(0x90);
const DEEPEST: usize = 32;
const LONGEST_PATH: usize = 1024;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

struct Row {
    file: Option<usize>,
    line: u32,
    caller: Option<usize>,
}

#[derive(Default)]
pub struct Lines {
    files: Vec<String>,
    rows: Vec<Row>,
    /// The start, the end and the row of each run of instructions, by address.
    ranges: Vec<(u64, u64, usize)>,
}

impl Lines {
    /// What comes before a flaw in the table is kept.
    pub fn parse(section: &[u8]) -> Self {
        let (mut lines, mut offset) = (Self::default(), 0);
        while let Ok(length) = lines.add_program(section, offset) {
            offset += length;
        }
        lines.ranges.sort_unstable();
        lines
    }

    /// Gives the program's length.
    fn add_program(&mut self, section: &[u8], offset: usize) -> gimli::Result<usize> {
        let section = DebugLine::new(section, LittleEndian);
        let mut program = section.program(DebugLineOffset(offset), 8, None, None)?;
        let header = program.header().clone();
        let (mut state, mut instructions) = (LineRow::new(&header), header.instructions());
        let (mut first, mut caller, mut open) = (self.rows.len(), None, None);
        let mut files = HashMap::new();
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
                let number = gimli::leb128::read::unsigned(&mut operands)? as usize;
                let row = number.checked_sub(1).and_then(|index| first.checked_add(index));
                caller = row.filter(|&row| row < self.rows.len());
            }
            if !state.execute(instruction, &mut program)? {
                continue;
            }
            let ended = open.take().map(|(start, row)| (start, state.address(), row));
            self.ranges.extend(ended.filter(|range| range.0 < range.1));
            if state.end_sequence() {
                (first, caller) = (self.rows.len(), None);
            } else {
                let file = *files.entry(state.file_index()).or_insert_with(|| {
                    self.files.push(path(&header, state.file_index())?);
                    Some(self.files.len() - 1)
                });
                let line = state.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0);
                open = Some((state.address(), self.rows.len()));
                self.rows.push(Row { file, line, caller });
            }
            state.reset(&header);
        }
        Ok(usize::from(header.format().initial_length_size()) + header.unit_length())
    }

    /// The file and line at an address, and then those into which it was inlined.
    pub fn at(&self, address: u64) -> Vec<(&str, u32)> {
        let below = self.ranges.partition_point(|range| range.0 <= address);
        let range = self.ranges[..below].last().filter(|range| address < range.1);
        let first = range.map(|range| &self.rows[range.2]);
        std::iter::successors(first, |row| Some(&self.rows[row.caller?]))
            .take(DEEPEST)
            .filter_map(|row| Some((self.files[row.file?].as_str(), row.line)))
            .filter(|place| place.1 != 0)
            .collect()
    }
}

fn path(header: &LineProgramHeader<Bytes>, index: u64) -> Option<String> {
    let text = |value: AttributeValue<Bytes>| match value {
        AttributeValue::String(text) if text.len() <= LONGEST_PATH => {
            Some(text.to_string_lossy().into_owned())
        }
        _ => None,
    };
    let file = header.file(index)?;
    let name = text(file.path_name())?;
    Some(match file.directory(header).and_then(text).filter(|_| !name.starts_with('/')) {
        Some(folder) => format!("{}/{name}", folder.trim_end_matches('/')),
        None => name,
    })
}
