//! The few x86-64 instructions that a walk has to recognise.

use gimli::{Register, RegisterRule, Vendor, X86_64};

use super::code::{Code, Function, Row};
use super::walk::{Call, FrameSize};
use crate::sys::inspect::{Registers, Snapshot};

pub(super) const VENDOR: Vendor = Vendor::Default;
pub(super) const SP: Register = X86_64::RSP;
pub(super) const FP: Register = X86_64::RBP;
pub(super) const RETURN_ADDRESS: Register = X86_64::RA;
pub(super) const ADDRESS_BITS: u64 = u64::MAX;

/// How far after `mov rbp, rsp` a prologue may reserve its locals. GCC puts other work in between.
const LONGEST_PROLOGUE: usize = 64;
/// A larger frame is reserved in steps of this size.
const PAGE: u64 = 4096;

/// The caller of a function that has pushed nothing.
pub(super) fn leave_leaf(snapshot: &Snapshot, at: Registers) -> Option<Registers> {
    Some(Registers { pc: snapshot.word(at.sp)?, sp: at.sp + 8, ..at })
}

pub(super) fn call_before(code: &mut Code, pc: u64) -> Option<Call> {
    let before: [u8; 7] = code.bytes(pc.checked_sub(7)?)?;
    let [.., a, b, c, d] = before;
    let target = pc.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
    match before {
        // call rel32
        [_, _, 0xe8, ..] if code.bytes::<1>(target).is_some() => {
            Some(Call::To(through_stub(code, target).unwrap_or(target)))
        }
        // call [rip + rel32]
        [_, 0xff, 0x15, ..] => Some(code.pointer(target).map_or(Call::Indirect, Call::To)),
        _ => (0..6).any(|start| is_indirect_call(&before[start..])).then_some(Call::Indirect),
    }
}

/// Whether these bytes are exactly one `call r/m64`.
fn is_indirect_call(bytes: &[u8]) -> bool {
    let &[0xff, modrm, ref rest @ ..] = bytes else { return false };
    let index_byte = usize::from(modrm & 7 == 4);
    let operand = match modrm >> 6 {
        0 if index_byte == 1 && rest.first().is_some_and(|sib| sib & 7 == 5) => 5,
        0 => index_byte,
        1 => index_byte + 1,
        2 => index_byte + 4,
        _ => 0,
    };
    modrm >> 3 & 7 == 2 && rest.len() == operand
}

/// Where an entry of the procedure linkage table leads.
fn through_stub(code: &mut Code, stub: u64) -> Option<u64> {
    let bytes: [u8; 11] = code.bytes(stub)?;
    // An optional endbr64 and bnd, and then jmp [rip + rel32].
    let jump = bytes.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(&bytes);
    let jump = jump.strip_prefix(&[0xf2]).unwrap_or(jump);
    let (offset, after) = jump.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
    let next = stub + (bytes.len() - after.len()) as u64;
    code.pointer(next.wrapping_add_signed(i32::from_le_bytes(*offset).into()))
}

/// `first` is the first row that uses the frame pointer, and `row` the one for `pc`.
pub(super) fn frame_size(function: &Function, first: &Row, row: &Row, pc: u64) -> FrameSize {
    let pushed = row.registers().filter_map(|(_, rule)| match rule {
        RegisterRule::Offset(offset) => Some(offset.unsigned_abs()),
        _ => None,
    });
    let offset = |address: u64| (address - function.start) as usize;
    let run = function.code.get(offset(first.start_address())..offset(pc)).unwrap_or_default();
    // sub rsp, imm8 or imm32
    let reserved = (0..run.len().min(LONGEST_PROLOGUE)).find_map(|start| match run[start..] {
        [0x48, 0x83, 0xec, bytes, ..] => Some(bytes.into()),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        _ => None,
    });
    // and rsp, imm; or sub rsp, reg; or mov rsp, reg. Bytes that only look so cost some caution.
    let moves_sp = |bytes: &[u8]| match *bytes {
        [0x48, 0x81 | 0x83, 0xe4] => true,
        [0x48 | 0x4c, 0x29 | 0x89, modrm] => modrm & 0xc7 == 0xc4,
        _ => false,
    };
    FrameSize {
        bytes: pushed.max().unwrap_or(0) + reserved.unwrap_or(0),
        is_fixed: reserved != Some(PAGE) && !function.code.windows(3).any(moves_sp),
    }
}
