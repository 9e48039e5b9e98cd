//! Reads from `.eh_frame` how to step from one native frame to its caller.
//!
//! The shim can link no crate, and the system's unwinder takes microseconds for each frame. So this
//! finds only what a walk needs, as a rule that can be cached.

use crate::hooks::objects::Object;

const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
/// The version of `.eh_frame_hdr` and the three encodings that every linker uses in it.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const PC_RELATIVE_32: u8 = 0x1b;
const X86: bool = cfg!(target_arch = "x86_64");
/// DWARF's numbers for the stack pointer, the frame pointer and the return address.
const SP: u64 = if X86 { 7 } else { 31 };
const FP: u64 = if X86 { 6 } else { 29 };
const RETURN_ADDRESS: u64 = if X86 { 16 } else { 30 };

/// Offsets are in bytes. The canonical frame address (CFA) is the caller's stack pointer.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Rule {
    pub is_from_fp: bool,
    /// From the stack or frame pointer to the CFA. It is zero where the walk must end.
    pub cfa: u32,
    /// From the CFA down to the saved values. Zero means that the value was not saved.
    pub saved_fp: u16,
    pub saved_return: u16,
}

impl Rule {
    /// For generated code, which has no tables.
    pub const FRAME_POINTER: Self =
        Self { is_from_fp: true, cfa: 16, saved_fp: 16, saved_return: 8 };
}

struct Reader(*const u8);

impl Reader {
    fn fixed<T>(&mut self) -> T {
        // SAFETY: the tables are mapped, and are read as their own lengths and encodings say.
        unsafe {
            self.0 = self.0.add(size_of::<T>());
            self.0.sub(size_of::<T>()).cast::<T>().read_unaligned()
        }
    }

    fn skip(&mut self, bytes: u64) {
        self.0 = self.0.wrapping_add(bytes as usize);
    }

    fn skip_block(&mut self) {
        let length = self.unsigned();
        self.skip(length);
    }

    /// A LEB128 number, and how many bits it had.
    fn leb128(&mut self) -> (u64, u32) {
        let (mut value, mut bits) = (0, 0);
        loop {
            let byte: u8 = self.fixed();
            (value, bits) = (value | u64::from(byte & 0x7f).wrapping_shl(bits), bits + 7);
            if byte & 0x80 == 0 {
                return (value, bits.min(64));
            }
        }
    }

    fn unsigned(&mut self) -> u64 {
        self.leb128().0
    }

    fn signed(&mut self) -> i64 {
        let (value, bits) = self.leb128();
        (value << (64 - bits)) as i64 >> (64 - bits)
    }

    /// Reads an entry's length, and gives its end.
    fn entry_end(&mut self) -> Option<*const u8> {
        let length = Some(self.fixed::<u32>()).filter(|&length| length != u32::MAX)?;
        Some(self.0.wrapping_add(length as usize))
    }
}

/// What the functions that share a common information entry (CIE) have in common.
struct Common {
    code_factor: u64,
    data_factor: i64,
    initial: State,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// None where the CFA is given by an expression.
    cfa_register: Option<u64>,
    cfa_offset: i64,
    /// For the frame pointer and the return address: the offset from the CFA, or zero if the
    /// register still has the value. None if it is anywhere else.
    saved: [Option<i64>; 2],
}

pub fn rule_at(object: &Object, address: u64) -> Option<Rule> {
    let header = object.base + object.segment(PT_GNU_EH_FRAME)?.address;
    let mut reader = Reader(header as *const u8);
    (reader.fixed::<[u8; 4]>() == USUAL_HEADER).then_some(())?;
    reader.skip(4);
    let count = reader.fixed::<u32>() as usize;
    // SAFETY: the header is followed by that many pairs of a function's start and its entry.
    let table = unsafe { std::slice::from_raw_parts(reader.0.cast::<[i32; 2]>(), count) };
    let absolute = |offset: i32| header.wrapping_add_signed(offset as isize) as u64;
    let [start, entry] =
        *table[..table.partition_point(|row| absolute(row[0]) <= address)].last()?;

    let mut reader = Reader(absolute(entry) as *const u8);
    let end = reader.entry_end()?;
    let common = common(Reader(reader.0.wrapping_sub(Reader(reader.0).fixed::<u32>() as usize)))?;
    reader.skip(8);
    let offset =
        Some(address - absolute(start)).filter(|&offset| offset < reader.fixed::<u32>().into())?;
    reader.skip_block();
    let state = run(&common, reader, end, offset)?;
    let below = |saved: Option<i64>| u16::try_from(-saved?).ok();
    Some(Rule {
        is_from_fp: state.cfa_register.filter(|register| [SP, FP].contains(register))? == FP,
        cfa: state.cfa_offset.try_into().ok()?,
        saved_fp: below(state.saved[0])?,
        saved_return: below(state.saved[1]).filter(|&offset| offset != 0)?,
    })
}

fn common(mut reader: Reader) -> Option<Common> {
    let end = reader.entry_end()?;
    reader.skip(5);
    let mut letters = Reader(reader.0);
    while reader.fixed::<u8>() != 0 {}
    let (code_factor, data_factor) = (reader.unsigned(), reader.signed());
    reader.unsigned();
    (letters.fixed::<u8>() == b'z').then_some(())?;
    let mut data = Reader(reader.0);
    reader.skip_block();
    data.unsigned();
    loop {
        match letters.fixed::<u8>() {
            b'R' if data.fixed::<u8>() == PC_RELATIVE_32 => break,
            b'L' => data.skip(1),
            b'P' if matches!(data.fixed::<u8>() & 0xf, 3 | 0xb) => data.skip(4),
            b'B' => {}
            _ => return None,
        }
    }
    let initial = State { saved: [Some(0); 2], ..State::default() };
    let common = Common { code_factor, data_factor, initial };
    Some(Common { initial: run(&common, reader, end, u64::MAX)?, ..common })
}

/// Runs call frame instructions up to `offset` bytes into their function.
fn run(common: &Common, mut reader: Reader, end: *const u8, offset: u64) -> Option<State> {
    let (mut state, mut location) = (common.initial, 0u64);
    let (mut remembered, mut depth) = ([state; 4], 0);
    let index_of = |register| [FP, RETURN_ADDRESS].iter().position(|&known| known == register);
    let initial = |register| index_of(register).and_then(|index| common.initial.saved[index]);
    while reader.0 < end && location <= offset {
        let code: u8 = reader.fixed();
        let (low, factor) = (u64::from(code & 0x3f), common.data_factor);
        let mut save = |register, place| {
            index_of(register).into_iter().for_each(|index| state.saved[index] = place)
        };
        match code {
            // No operation, and the signing of return addresses.
            0x00 | 0x2d => {}
            0x40..0x80 => location += low * common.code_factor,
            0x02 => location += u64::from(reader.fixed::<u8>()) * common.code_factor,
            0x03 => location += u64::from(reader.fixed::<u16>()) * common.code_factor,
            0x04 => location += u64::from(reader.fixed::<u32>()) * common.code_factor,
            0x80..0xc0 => save(low, Some(reader.unsigned() as i64 * factor)),
            0x05 => save(reader.unsigned(), Some(reader.unsigned() as i64 * factor)),
            0x11 => save(reader.unsigned(), Some(reader.signed() * factor)),
            0xc0.. => save(low, initial(low)),
            0x06 => {
                let register = reader.unsigned();
                save(register, initial(register));
            }
            0x07 => save(reader.unsigned(), None),
            0x08 => save(reader.unsigned(), Some(0)),
            0x09 | 0x14 | 0x15 => {
                save(reader.unsigned(), None);
                reader.unsigned();
            }
            0x10 | 0x16 => {
                save(reader.unsigned(), None);
                reader.skip_block();
            }
            0x0a => (*remembered.get_mut(depth)?, depth) = (state, depth + 1),
            0x0b => (state, depth) = (*remembered.get(depth.checked_sub(1)?)?, depth - 1),
            0x0c => {
                (state.cfa_register, state.cfa_offset) =
                    (Some(reader.unsigned()), reader.unsigned() as i64);
            }
            0x12 => {
                (state.cfa_register, state.cfa_offset) =
                    (Some(reader.unsigned()), reader.signed() * factor);
            }
            0x0d => state.cfa_register = Some(reader.unsigned()),
            0x0e => state.cfa_offset = reader.unsigned() as i64,
            0x13 => state.cfa_offset = reader.signed() * factor,
            0x0f => {
                state.cfa_register = None;
                reader.skip_block();
            }
            0x2e => _ = reader.unsigned(),
            _ => return None,
        }
    }
    Some(state)
}
