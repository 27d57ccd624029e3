//! The Redis protocol's commands, as a framing: an array of strings, or a line of words.

use std::io;

use overspill::server::framing::{Decoded, Framing};

const MOST_ARGUMENTS: usize = 1 << 20;
/// A marker, twenty digits and a line end.
const LONGEST_HEADER: usize = 23;

/// Remembers how far it has got, so that a command which comes slowly is still read only once.
#[derive(Default)]
pub struct Resp {
    at: usize,
    arguments_left: usize,
}

impl Framing for Resp {
    fn decode<'a>(&mut self, data: &'a [u8]) -> io::Result<Decoded<'a>> {
        let partial = |len: usize| Ok(Decoded::Partial { at_least: len as u64 });
        if data[0] != b'*' {
            let Some(end) = data[self.at..].iter().position(|&byte| byte == b'\n') else {
                self.at = data.len();
                return partial(data.len());
            };
            self.at += end + 1;
        } else if self.at == 0 {
            let Some((count, rest)) = header(b'*', data)? else { return partial(data.len()) };
            if count > MOST_ARGUMENTS {
                return Err(invalid("too many arguments"));
            }
            (self.at, self.arguments_left) = (data.len() - rest.len(), count);
        }
        while self.arguments_left > 0 {
            let Some((len, rest)) = header(b'$', &data[self.at..])? else {
                return partial(data.len());
            };
            let end = (data.len() - rest.len() + 2).saturating_add(len);
            match data.get(..end) {
                None => return partial(end),
                Some([.., b'\r', b'\n']) => self.at = end,
                Some(_) => return Err(invalid("a string is longer than it says")),
            }
            self.arguments_left -= 1;
        }
        let used = std::mem::take(&mut self.at);
        Ok(Decoded::Frame { message: &data[..used], used })
    }

    /// A reply that is one string.
    fn encode(&self, message: &[u8], write: impl FnMut(&[u8])) -> io::Result<()> {
        [format!("${}\r\n", message.len()).as_bytes(), message, b"\r\n"]
            .into_iter()
            .for_each(write);
        Ok(())
    }
}

/// The words of a command that `decode` has found.
pub fn arguments(command: &[u8]) -> Vec<&[u8]> {
    let Ok(Some((_, mut rest))) = header(b'*', command) else {
        return command.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    };
    let next = || {
        let (len, string) = header(b'$', rest).ok()??;
        rest = &string[len + 2..];
        Some(&string[..len])
    };
    std::iter::from_fn(next).collect()
}

/// The number in a line such as `$5`, and what follows the line.
fn header(marker: u8, data: &[u8]) -> io::Result<Option<(usize, &[u8])>> {
    let end = data.iter().take(LONGEST_HEADER).position(|&byte| byte == b'\n');
    let number = match end.map(|end| &data[..end]) {
        None if data.len() < LONGEST_HEADER => return Ok(None),
        Some([first, digits @ .., b'\r']) if *first == marker => str::from_utf8(digits).ok(),
        _ => None,
    };
    let found = number.and_then(|digits| digits.parse().ok()).zip(end);
    let (number, end) = found.ok_or_else(|| invalid("a length is malformed"))?;
    Ok(Some((number, &data[end + 1..])))
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("Protocol error: {why}"))
}
