//! Each framing, and the `kv` example's, finds the same frames however its input is cut.
#![no_main]

#[path = "../../examples/kv/resp.rs"]
mod resp;

use overspill::server::framing::{Decoded, Delimiter, FixedSize, Framing, LengthPrefix};

/// The messages, and whether an error ended them, when `step` more bytes come at a time.
fn messages(mut framing: impl Framing, data: &[u8], step: usize) -> (Vec<&[u8]>, bool) {
    let (mut found, mut start, mut least) = (Vec::new(), 0, 0);
    for end in (step..data.len()).step_by(step).chain([data.len()]) {
        while start < end {
            match framing.decode(&data[start..end]) {
                Ok(Decoded::Frame { message, used }) => {
                    assert!(used > 0 && message.len() as u64 >= std::mem::take(&mut least));
                    found.push(message);
                    start += used;
                }
                Ok(Decoded::Partial { at_least }) => {
                    least = least.max(at_least);
                    break;
                }
                _ => return (found, true),
            }
        }
    }
    (found, false)
}

fn check<F: Framing>(make: impl Fn() -> F, data: &[u8], step: usize) -> Vec<&[u8]> {
    let whole = messages(make(), data, usize::MAX);
    assert_eq!(messages(make(), data, step), whole);
    whole.0
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [kind, size, step, data @ ..] = input else { return };
    let (size, step) = (size % 8 + 1, usize::from(step % 16 + 1));
    match kind % 6 {
        0 => drop(check(|| LengthPrefix::big_endian(size), data, step)),
        1 => drop(check(|| LengthPrefix::little_endian(size), data, step)),
        2 => drop(check(Delimiter::lines, data, step)),
        3 => drop(check(|| Delimiter::new(&b"abaababa"[..size.into()]), data, step)),
        4 => drop(check(|| FixedSize::new(size.into()), data, step)),
        _ => check(resp::Resp::default, data, step)
            .into_iter()
            .for_each(|it| drop(resp::arguments(it))),
    }
});
