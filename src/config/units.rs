//! Sizes and times, as people write them: `1.5 GiB`, `500M`, `7d`, `1h 30m`.

use std::time::Duration;

/// A number of bytes. `kB`, `MB` and so on are powers of 1,000; `KiB` and a bare `K` of 1,024.
pub(super) fn size(text: &str) -> Option<u64> {
    let (number, unit, "") = term(text)? else { return None };
    let unit = unit.to_ascii_lowercase();
    let scale = match unit.as_bytes() {
        b"" | b"b" | b"byte" | b"bytes" => 1,
        [prefix, rest @ ..] => {
            let power = b"kmgtp".iter().position(|it| it == prefix)? as u32 + 1;
            match rest {
                b"b" => 1000u64.pow(power),
                b"" | b"i" | b"ib" => 1024u64.pow(power),
                _ => return None,
            }
        }
    };
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(scale);
    }
    let bytes = number.parse::<f64>().ok()? * scale as f64;
    // A fraction of a byte is a mistake, and must not become 0, which means no limit.
    let is_whole = if scale == 1 { bytes.fract() == 0.0 } else { bytes == 0.0 || bytes >= 1.0 };
    (is_whole && bytes < u64::MAX as f64).then_some(bytes.round() as u64)
}

/// A bare number is seconds. `M` is refused, since some programs read it as months.
pub(super) fn duration(text: &str) -> Option<Duration> {
    let (mut rest, mut total) = (text, Duration::ZERO);
    loop {
        let (number, unit, after) = term(rest)?;
        let seconds = match &*unit.to_ascii_lowercase() {
            "" if rest == text && after.is_empty() => 1.0,
            "ms" => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" if unit != "M" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            "w" | "week" | "weeks" => 7.0 * 86_400.0,
            "month" | "months" => 30.0 * 86_400.0,
            "y" | "year" | "years" => 365.0 * 86_400.0,
            _ => return None,
        };
        let part = Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()?;
        (rest, total) = (after, total.checked_add(part)?);
        if rest.is_empty() {
            return Some(total);
        }
    }
}

/// Splits off a number, which may have an exponent, and the letters after it.
fn term(text: &str) -> Option<(&str, &str, &str)> {
    let text = text.trim_start();
    let numeric = text.find(|it: char| !"0123456789.eE+".contains(it)).unwrap_or(text.len());
    let (number, rest) = text.split_at(numeric);
    let rest = rest.trim_start();
    let letters = rest.find(|it: char| !it.is_ascii_alphabetic()).unwrap_or(rest.len());
    (!number.is_empty()).then(|| (number, &rest[..letters], rest[letters..].trim_start()))
}
