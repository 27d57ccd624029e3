//! The few aarch64 instructions that a walk has to recognise.

use gimli::{AArch64, CfaRule, Register, Vendor};

use super::code::{Code, Function, Row};
use super::walk::{Call, FrameSize};
use crate::sys::inspect::{Registers, Snapshot};

pub(super) const VENDOR: Vendor = Vendor::AArch64;
pub(super) const SP: Register = AArch64::SP;
pub(super) const FP: Register = AArch64::X29;
pub(super) const RETURN_ADDRESS: Register = AArch64::X30;
/// Pointer authentication signs a return address in the bits above these.
pub(super) const ADDRESS_BITS: u64 = (1 << 48) - 1;

/// The caller of a function that has pushed nothing.
pub(super) fn leave_leaf(_: &Snapshot, at: Registers) -> Option<Registers> {
    Some(Registers { pc: at.lr? & ADDRESS_BITS, lr: None, ..at })
}

fn instruction(code: &mut Code, address: u64) -> Option<u32> {
    code.bytes(address).filter(|_| address.is_multiple_of(4)).map(u32::from_le_bytes)
}

pub(super) fn call_before(code: &mut Code, pc: u64) -> Option<Call> {
    let address = pc.checked_sub(4)?;
    match instruction(code, address)? {
        // bl
        word if word >> 26 == 0b100101 => {
            let target = address.wrapping_add_signed(((word << 6) as i32 >> 4).into());
            Some(Call::To(through_stub(code, target).unwrap_or(target)))
        }
        // blr, with or without authentication
        word if word & 0xfeff_f000 == 0xd63f_0000 => Some(Call::Indirect),
        _ => None,
    }
}

/// Where an entry of the procedure linkage table leads.
fn through_stub(code: &mut Code, stub: u64) -> Option<u64> {
    const BTI_C: u32 = 0xd503_245f;
    let stub = if instruction(code, stub)? == BTI_C { stub + 4 } else { stub };
    // adrp x16, page; ldr x17, [x16, offset]
    let adrp = instruction(code, stub).filter(|word| word & 0x9f00_001f == 0x9000_0010)?;
    let load = instruction(code, stub + 4).filter(|word| word & 0xffc0_03ff == 0xf940_0211)?;
    let pages = i64::from((adrp << 8) as i32 >> 13) << 2 | i64::from(adrp >> 29 & 3);
    let page = (stub & !0xfff).wrapping_add_signed(pages << 12);
    code.pointer(page + u64::from(load >> 10 & 0xfff) * 8)
}

/// `first` is the first row that uses the frame pointer, and `row` the one for `pc`.
pub(super) fn frame_size(function: &Function, _first: &Row, row: &Row, pc: u64) -> FrameSize {
    let words = || function.code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes));
    let immediate = |word: u32| u64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
    // add x29, sp, imm
    let sets_fp = |word: &u32| word & 0xff80_03ff == 0x9100_03fd;
    // sub sp, sp, imm
    let reserves = |word: &u32| word & 0xff80_03ff == 0xd100_03ff;
    // and sp, reg, imm; or mov sp, reg; or sub sp, sp, reg
    let moves_sp = |word: u32| {
        word & 0xff80_001f == 0x9200_001f
            || word & 0xffff_fc1f == 0x9100_001f
            || word & 0xffe0_ffff == 0xcb20_63ff
    };
    let mut run = words().take((pc - function.start) as usize / 4);
    let below_fp = run.find(sets_fp).map(immediate);
    let reserved: u64 = run.filter(reserves).map(immediate).sum();
    let above_fp = match row.cfa() {
        CfaRule::RegisterAndOffset { offset, .. } => offset.unsigned_abs(),
        CfaRule::Expression(_) => 0,
    };
    FrameSize {
        bytes: above_fp + below_fp.unwrap_or(0) + reserved,
        // A frame of many pages is reserved in a loop.
        is_fixed: below_fp.is_some() && reserved < 4096 && !words().any(moves_sp),
    }
}
