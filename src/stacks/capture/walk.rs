//! Unwinds a snapshot by the unwind tables, and stops rather than give a false frame.
//!
//! `/proc` gives no frame pointer, yet most of std finds its frames by one. Where it is needed before
//! any callee has saved it, the function's prologue says how large the frame is. That is still a
//! guess, since a stack is littered with the return addresses of finished calls. So it counts only if
//! the walk goes on from there to the thread's root, with a call before every return address.

use gimli::{CfaRule, RegisterRule};

use super::arch;
use super::code::{Code, Context, Function, Row};
use crate::sys::inspect::{Registers, Snapshot};

/// Deeper recursion is cut.
const MOST_FRAMES: usize = 1024;
/// The stack that musl's own frames may take. Its resolver's buffers are the largest.
const LONGEST_SCAN: u64 = 32 << 10;
/// What both ABIs align a frame to.
const FRAME_ALIGNMENT: u64 = 16;

/// The instruction before a return address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    To(u64),
    /// Through a register.
    Indirect,
}

/// What a prologue says of the canonical frame address (CFA): the stack pointer before the call.
pub(super) struct FrameSize {
    /// How far it is above the stack pointer, at least.
    pub(super) bytes: u64,
    /// False if the function may move the stack pointer further, as `alloca` does.
    pub(super) is_fixed: bool,
}

/// An address inside each frame's function, innermost first.
pub(super) fn walk(code: &mut Code, snapshot: &Snapshot) -> Vec<u64> {
    let mut walker = Walker { code, snapshot, context: Context::new(), found: Vec::new() };
    walker.walk(snapshot.registers, true);
    walker.found
}

struct Walker<'a> {
    code: &'a mut Code,
    snapshot: &'a Snapshot,
    context: Context,
    found: Vec<u64>,
}

impl Walker<'_> {
    /// Adds the frames from `at` outwards. True if nothing was amiss up to the end of the stack.
    fn walk(&mut self, mut at: Registers, mut is_innermost: bool) -> bool {
        while self.found.len() < MOST_FRAMES {
            if !is_innermost && arch::call_before(self.code, at.pc).is_none() {
                return false;
            }
            // A return address may belong to the next line, or the next function.
            let address = at.pc.wrapping_sub((!is_innermost).into());
            self.found.push(address);
            let Some(function) = self.code.function(address) else {
                if cfg!(target_env = "musl") {
                    // Its C library has no tables. Beyond the innermost frames, that starts the thread.
                    return !is_innermost || self.leave_c_library(at);
                }
                // Stubs and some system calls are in assembly that has no table, and no frame.
                let caller = arch::leave_leaf(self.snapshot, at).filter(|_| is_innermost);
                return caller.is_some_and(|caller| self.attempt(caller));
            };
            let Some(row) = function.row(&mut self.context, |row| row.contains(address)) else {
                return false;
            };
            if row.register(arch::RETURN_ADDRESS) == Some(RegisterRule::Undefined) {
                return true;
            }
            let cfa = match (row.cfa(), at.fp) {
                (&CfaRule::RegisterAndOffset { register: arch::SP, offset }, _) => {
                    at.sp.wrapping_add_signed(offset)
                }
                (&CfaRule::RegisterAndOffset { register: arch::FP, offset }, Some(fp)) => {
                    fp.wrapping_add_signed(offset)
                }
                (&CfaRule::RegisterAndOffset { register: arch::FP, .. }, None) => {
                    return self.guess_frame(&function, &row, at);
                }
                _ => return false,
            };
            at = match self.caller(&row, cfa, at) {
                Some(caller) if caller.sp > at.sp || is_innermost => caller,
                None if self.snapshot.word(cfa).is_none() => return self.snapshot.is_cut(),
                None if is_innermost => return self.guess_link(&function, cfa, at),
                _ => return false,
            };
            is_innermost = false;
        }
        true
    }

    /// Walks on from a guess, and keeps the frames only if that goes well to the end.
    fn attempt(&mut self, caller: Registers) -> bool {
        let known = self.found.len();
        let is_right = self.walk(caller, false);
        if !is_right {
            self.found.truncate(known);
        }
        is_right
    }

    /// Goes on from code that has no tables, by the first return address whose call may lead into such code.
    fn leave_c_library(&mut self, at: Registers) -> bool {
        for slot in (at.sp..at.sp + LONGEST_SCAN).step_by(8) {
            let Some(pc) = self.snapshot.word(slot) else { break };
            let pc = pc & arch::ADDRESS_BITS;
            let entry = match arch::call_before(self.code, pc) {
                Some(Call::To(entry)) if self.code.function(entry).is_none() => Some(entry),
                Some(Call::Indirect) => None,
                _ => continue,
            };
            if self.code.function(pc - 1).is_none() {
                continue;
            }
            let known = self.found.len();
            self.found.extend(entry);
            if self.attempt(Registers { pc, sp: slot + 8, fp: None, lr: None }) {
                return true;
            }
            self.found.truncate(known);
        }
        false
    }

    fn caller(&self, row: &Row, cfa: u64, at: Registers) -> Option<Registers> {
        let restore = |register, present| match row.register(register) {
            None | Some(RegisterRule::SameValue) => present,
            Some(RegisterRule::Offset(offset)) => match cfa.wrapping_add_signed(offset) {
                // An epilogue has popped it.
                slot if slot < at.sp => present,
                slot => self.snapshot.word(slot),
            },
            Some(_) => None,
        };
        let pc = restore(arch::RETURN_ADDRESS, at.lr)? & arch::ADDRESS_BITS;
        Some(Registers { pc, sp: cfa, fp: restore(arch::FP, at.fp), lr: None })
    }

    /// Goes on from a function that needs the frame pointer, without it.
    fn guess_frame(&mut self, function: &Function, row: &Row, at: Registers) -> bool {
        let uses_fp =
            |row: &Row| matches!(row.cfa(), CfaRule::RegisterAndOffset { register: arch::FP, .. });
        let Some(first) = function.row(&mut self.context, uses_fp) else { return false };
        let size = arch::frame_size(function, &first, row, at.pc);
        let lowest = (at.sp + size.bytes).next_multiple_of(FRAME_ALIGNMENT);
        if size.is_fixed && self.caller(row, lowest, at).is_some_and(|caller| self.attempt(caller))
        {
            return true;
        }
        // Then only a call to this very function will do.
        for cfa in (lowest..).step_by(FRAME_ALIGNMENT as usize) {
            let Some(caller) = self.caller(row, cfa, at) else { break };
            let known = self.found.len();
            match arch::call_before(self.code, caller.pc) {
                Some(Call::To(callee)) if callee == function.start && self.attempt(caller) => {
                    return true;
                }
                // It may be the true caller, so what lies beyond it may be stale.
                Some(Call::Indirect) if self.attempt(caller) => {
                    self.found.truncate(known);
                    break;
                }
                _ => {}
            }
        }
        false
    }

    /// Goes on from a leaf whose return address is in the link register, without that.
    fn guess_link(&mut self, leaf: &Function, sp: u64, at: Registers) -> bool {
        // The leaf's caller has saved its own return address, which follows a call to it.
        for slot in (sp..sp + 4096).step_by(8) {
            let Some(saved) = self.snapshot.word(slot) else { break };
            let saved = saved & arch::ADDRESS_BITS;
            let Some(Call::To(start)) = arch::call_before(self.code, saved) else { continue };
            let Some(caller) = self.code.function(start) else { continue };
            let returns: Vec<u64> = (start + 1..=start + caller.code.len() as u64)
                .filter(|&pc| arch::call_before(self.code, pc) == Some(Call::To(leaf.start)))
                .collect();
            let (known, Some(&pc)) = (self.found.len(), returns.first()) else { continue };
            if self.attempt(Registers { pc, sp, fp: at.fp, lr: None })
                && self.found.get(known + 1) == Some(&(saved - 1))
            {
                if returns.len() > 1 {
                    // The function is certain, but not the line.
                    self.found[known] = start;
                }
                return true;
            }
            self.found.truncate(known);
        }
        false
    }
}
