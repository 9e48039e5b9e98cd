//! Works out from a function's x86-64 code how far above the stack pointer its frame pointer is.
//!
//! The kernel shows only the stack pointer of a sleeping thread. Compilers keep the two a fixed
//! distance apart at each instruction, unless the function aligns its stack or calls `alloca`.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register as Reg,
};

#[derive(Clone, Copy, PartialEq)]
enum Distance {
    /// The frame pointer has not been set, or has been given back.
    NoFrame,
    /// Aligning the stack may have added up to `slack` bytes.
    Known {
        bytes: i64,
        slack: i64,
    },
    Unknown,
}

/// The distances that are possible before the instruction at `offset` in a function's `code`.
pub fn frame_sizes(code: &[u8], offset: u64) -> Option<RangeInclusive<u64>> {
    let instructions: Vec<_> = Decoder::new(64, code, DecoderOptions::NONE).into_iter().collect();
    let mut flow = Flow { instructions: &instructions, before: HashMap::new(), at_switch: None };
    flow.follow(0, Distance::NoFrame);
    // What no jump names is a case of a `switch`. Padding comes before a case, and is no part of it.
    if let Some(distance) = flow.at_switch {
        for (index, instruction) in instructions.iter().enumerate() {
            if !flow.before.contains_key(&index) && instruction.mnemonic() != Mnemonic::Nop {
                flow.follow(index, distance);
            }
        }
    }
    match *flow.before.get(&flow.index_of(offset)?)? {
        Distance::Known { bytes, slack } if bytes >= 0 => {
            Some(bytes as u64..=(bytes + slack) as u64)
        }
        _ => None,
    }
}

/// Whether the bytes before an address end with a call.
pub fn ends_with_call(code: &[u8]) -> bool {
    (0..code.len()).any(|start| {
        let call = Decoder::new(64, &code[start..], DecoderOptions::NONE).decode();
        call.mnemonic() == Mnemonic::Call && start + call.len() == code.len()
    })
}

struct Flow<'a> {
    instructions: &'a [Instruction],
    /// By the instruction's index.
    before: HashMap<usize, Distance>,
    /// The distance at the jumps through a table.
    at_switch: Option<Distance>,
}

impl Flow<'_> {
    fn index_of(&self, offset: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&offset, Instruction::ip).ok()
    }

    /// Follows every path from an instruction. Where two paths disagree, nothing is known.
    fn follow(&mut self, start: usize, distance: Distance) {
        let mut paths = vec![(start, distance)];
        while let Some((index, distance)) = paths.pop() {
            let Some(instruction) = self.instructions.get(index) else { continue };
            let distance = match self.before.get(&index) {
                Some(&known) if known == distance || known == Distance::Unknown => continue,
                Some(_) => Distance::Unknown,
                None => distance,
            };
            self.before.insert(index, distance);
            if let Some((length, bytes)) = probing_loop(&self.instructions[index..]) {
                paths.push((index + length, distance.plus(bytes, 0)));
                continue;
            }
            let after = distance.after(instruction);
            let target = || Some((self.index_of(instruction.near_branch_target())?, after));
            match instruction.flow_control() {
                FlowControl::Return | FlowControl::Exception => {}
                FlowControl::UnconditionalBranch => paths.extend(target()),
                FlowControl::ConditionalBranch => {
                    paths.extend(target().into_iter().chain([(index + 1, after)]));
                }
                FlowControl::IndirectBranch if after == Distance::NoFrame => {}
                FlowControl::IndirectBranch => {
                    let agrees = self.at_switch.is_none_or(|known| known == after);
                    self.at_switch = Some(if agrees { after } else { Distance::Unknown });
                }
                _ => paths.push((index + 1, after)),
            }
        }
    }
}

/// GCC's `-fstack-clash-protection` takes a large frame a page at a time. This gives the number of
/// instructions that do so, and the bytes that they take.
fn probing_loop(code: &[Instruction]) -> Option<(usize, i64)> {
    use Mnemonic::{Cmp, Jne, Lea, Or, Sub};
    let [limit, step, _, test, _] = code.first_chunk()?;
    let is_loop = code.iter().map(Instruction::mnemonic).take(5).eq([Lea, Sub, Or, Cmp, Jne])
        && [limit.memory_base(), step.op0_register(), test.op0_register()] == [Reg::RSP; 3]
        && test.op1_register() == limit.op0_register();
    is_loop.then(|| (5, -(limit.memory_displacement64() as i64)))
}

impl Distance {
    fn plus(self, more: i64, more_slack: i64) -> Self {
        match self {
            Self::Known { bytes, slack } => {
                Self::Known { bytes: bytes + more, slack: slack + more_slack }
            }
            other => other,
        }
    }

    fn after(self, instruction: &Instruction) -> Self {
        use Mnemonic::{Add, And, Call, Cmp, Lea, Leave, Mov, Pop, Push, Sub, Test};
        let is_register = instruction.op_count() > 0 && instruction.op0_kind() == OpKind::Register;
        let target = if is_register { instruction.op0_register() } else { Reg::None };
        let constant = instruction.try_immediate(1).ok().map(|value| value as i64);
        let base =
            Some(instruction.memory_base()).filter(|_| instruction.memory_index() == Reg::None);
        let displacement = instruction.memory_displacement64() as i64;
        match (instruction.mnemonic(), target, constant) {
            (Mov, Reg::RBP, _) if instruction.op1_register() == Reg::RSP => {
                Self::Known { bytes: 0, slack: 0 }
            }
            (Leave, ..) | (Pop, Reg::RBP, _) => Self::NoFrame,
            (Call | Cmp | Test, ..) => self,
            (Sub, Reg::RSP, Some(bytes)) => self.plus(bytes, 0),
            (Add, Reg::RSP, Some(bytes)) => self.plus(-bytes, 0),
            (And, Reg::RSP, Some(mask @ -256..=-8)) => self.plus(0, -mask - 8),
            (Lea, Reg::RSP, _) if base == Some(Reg::RSP) => self.plus(-displacement, 0),
            (Lea, Reg::RSP, _) if base == Some(Reg::RBP) && self != Self::NoFrame => {
                Self::Known { bytes: -displacement, slack: 0 }
            }
            (mnemonic, Reg::RSP | Reg::RBP, _) if mnemonic != Push && self != Self::NoFrame => {
                Self::Unknown
            }
            _ => self.plus((-instruction.stack_pointer_increment()).into(), 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes after a call that follows `push rbp; mov rbp, rsp` and these instructions.
    fn sizes(body: &[&[u8]]) -> Option<RangeInclusive<u64>> {
        let code = [&[0x55, 0x48, 0x89, 0xe5], &body.concat()[..], &[0xff, 0xd0, 0xc9, 0xc3]];
        let code = code.concat();
        frame_sizes(&code, code.len() as u64 - 2)
    }

    const PUSH_RBX: &[u8] = &[0x53];
    const SUB_40: &[u8] = &[0x48, 0x83, 0xec, 40];
    const ALLOCA: &[u8] = &[0x48, 0x29, 0xc4];

    #[test]
    fn a_frame_is_what_was_pushed_and_reserved_on_the_way_to_the_call() {
        assert_eq!(sizes(&[PUSH_RBX, SUB_40]), Some(48..=48));
        let early_return: &[u8] = &[0x74, 7, 0x48, 0x83, 0xc4, 40, 0x5b, 0x5d, 0xc3];
        assert_eq!(sizes(&[PUSH_RBX, SUB_40, early_return, PUSH_RBX]), Some(56..=56));
        let switch: &[u8] = &[0xff, 0xe0];
        assert_eq!(sizes(&[SUB_40, switch]), Some(40..=40));
        let align_to_32: &[u8] = &[0x48, 0x83, 0xe4, 0xe0];
        assert_eq!(sizes(&[align_to_32, SUB_40]), Some(40..=64));
    }

    #[test]
    fn a_frame_whose_size_depends_on_the_run_is_not_guessed() {
        assert_eq!(sizes(&[SUB_40, ALLOCA]), None);
        let maybe_push: &[u8] = &[0x74, 1, 0x53];
        assert_eq!(sizes(&[maybe_push]), None);
        assert_eq!(frame_sizes(&[0x53, 0xff, 0xd0, 0x5b, 0xc3], 3), None);
    }

    #[test]
    fn a_return_address_follows_a_call() {
        assert!(ends_with_call(&[0x90, 0x90, 0xe8, 1, 2, 3, 4]));
        assert!(ends_with_call(&[0x90, 0x90, 0x90, 0x90, 0x41, 0xff, 0xd4]));
        assert!(!ends_with_call(&[0xe8, 1, 2, 3, 4, 0x90, 0x90]));
    }
}
