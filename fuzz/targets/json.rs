//! The reader of JSON headers does not panic, agrees with the generated reader wherever that accepts a
//! header, and reads an integer exactly however it is written.
#![no_main]

#[path = "../../src/files/wire/json.rs"]
mod json;

#[allow(dead_code, clippy::all, reason = "generated")]
mod generated {
    include!("../../src/files/generated.rs");
}

use std::fmt::Debug;

use generated::{Request, Response};
use serde::de::DeserializeOwned;

/// `unset` is a field that a `null` may be given for.
fn check<T: DeserializeOwned + PartialEq + Debug>(header: &[u8], unset: &str) {
    let _ = json::decode::<T>(header);
    // The generated reader refuses this `null`, so ours has to read the whole header. Only
    // ours refuses bad UTF-8, which is not JSON, in a field that it ignores.
    if let Ok(usual) = serde_json::from_slice::<T>(header)
        && str::from_utf8(header).is_ok()
        && let [b'{', rest @ ..] = header
        && rest.trim_ascii() != b"}"
    {
        let with_null = [format!(r#"{{"{unset}":null,"#).as_bytes(), rest].concat();
        assert_eq!(json::decode::<T>(&with_null).unwrap(), usual);
    }
}

/// Writes `number` with `zeros` after it, and its point moved `shift` places to the left.
fn check_integer(number: u64, zeros: usize, shift: usize) {
    let digits = format!("{number:0width$}{}", "0".repeat(zeros), width = shift + 1);
    let (whole, fraction) = digits.split_at(digits.len() - shift);
    let (whole, exponent) = (whole.parse::<u128>().unwrap(), shift as i64 - zeros as i64);
    let size = |last: u8, quote: &str| {
        let header = format!(r#"{{"size":{quote}{whole}.{fraction}{last}e{exponent}{quote}}}"#);
        json::decode::<Request>(header.as_bytes()).ok().map(|request| request.size)
    };
    for quote in ["", "\""] {
        assert_eq!([size(0, quote), size(1, quote)], [Some(number), None]);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check::<Request>(input, "token");
    check::<Response>(input, "message");
    if let Some((number, [zeros, shift, ..])) = input.split_first_chunk() {
        check_integer(
            u64::from_le_bytes(*number),
            usize::from(zeros % 16),
            usize::from(shift % 64),
        );
    }
});
