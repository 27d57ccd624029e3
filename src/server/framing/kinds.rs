//! The common framings.

use std::io;

use memchr::{memchr, memmem};

use super::{Decoded, Framing};

/// Each message follows its length, which does not count the prefix itself.
///
/// ```
/// use overspill::server::framing::{Decoded, Framing, LengthPrefix};
///
/// let mut framing = LengthPrefix::big_endian(2);
/// assert_eq!(framing.frame(b"hi")?, &b"\0\x02hi"[..]);
/// assert_eq!(framing.decode(b"\0\x05he")?, Decoded::Partial { at_least: 5 });
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LengthPrefix {
    width: u8,
    big_endian: bool,
}

/// Each message is followed by a delimiter.
///
/// ```
/// use overspill::server::framing::{Decoded, Delimiter, Framing};
///
/// let mut lines = Delimiter::lines();
/// assert_eq!(lines.decode(b"one\r\ntwo")?, Decoded::Frame { message: b"one", used: 5 });
/// assert!(lines.frame(b"two\nlines").is_err());
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Delimiter {
    delimiter: &'static [u8],
    /// A carriage return before the delimiter is no part of the message.
    lines: bool,
    /// How much of the current frame is known to hold no start of a delimiter.
    searched: usize,
}

/// Every message has the same length.
///
/// ```
/// use overspill::server::framing::{Decoded, FixedSize, Framing};
///
/// assert_eq!(FixedSize::new(2).decode(b"abc")?, Decoded::Frame { message: b"ab", used: 2 });
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FixedSize(usize);

impl LengthPrefix {
    /// A prefix of `width` bytes, the most significant first.
    ///
    /// # Panics
    /// Unless `width` is from 1 to 8.
    pub const fn big_endian(width: u8) -> Self {
        assert!(matches!(width, 1..=8), "a length prefix has from 1 to 8 bytes");
        Self { width, big_endian: true }
    }

    /// Like [`big_endian`](Self::big_endian), with the least significant byte first.
    pub const fn little_endian(width: u8) -> Self {
        Self { big_endian: false, ..Self::big_endian(width) }
    }
}

impl Framing for LengthPrefix {
    #[inline]
    fn decode<'a>(&mut self, data: &'a [u8]) -> io::Result<Decoded<'a>> {
        let Some((prefix, rest)) = data.split_at_checked(self.width.into()) else {
            return Ok(Decoded::Partial { at_least: 0 });
        };
        let digit = |len: u64, &byte: &u8| len << 8 | u64::from(byte);
        let len = if self.big_endian {
            prefix.iter().fold(0, digit)
        } else {
            prefix.iter().rfold(0, digit)
        };
        Ok(match usize::try_from(len).ok().and_then(|len| rest.get(..len)) {
            Some(message) => Decoded::Frame { message, used: prefix.len() + message.len() },
            None => Decoded::Partial { at_least: len },
        })
    }

    #[inline]
    fn encode(&self, message: &[u8], mut write: impl FnMut(&[u8])) -> io::Result<()> {
        let (len, width) = (message.len() as u64, usize::from(self.width));
        if len > u64::MAX >> (64 - 8 * width) {
            return Err(unfit(format!("a length of {len} does not fit in {width} byte(s)")));
        }
        match self.big_endian {
            true => write(&len.to_be_bytes()[8 - width..]),
            false => write(&len.to_le_bytes()[..width]),
        }
        write(message);
        Ok(())
    }
}

impl Delimiter {
    /// Messages end with these bytes.
    ///
    /// # Panics
    /// If there are none.
    pub const fn new(delimiter: &'static [u8]) -> Self {
        assert!(!delimiter.is_empty(), "a delimiter cannot be empty");
        Self { delimiter, lines: false, searched: 0 }
    }

    /// Lines. It reads those that end in `\n` or `\r\n`, and writes `\n`.
    pub const fn lines() -> Self {
        Self { lines: true, ..Self::new(b"\n") }
    }

    #[inline]
    fn find(&self, data: &[u8]) -> Option<usize> {
        match self.delimiter {
            [byte] => memchr(*byte, data),
            delimiter => memmem::find(data, delimiter),
        }
    }

    #[inline]
    fn trim<'a>(&self, message: &'a [u8]) -> &'a [u8] {
        message.strip_suffix(b"\r").filter(|_| self.lines).unwrap_or(message)
    }
}

impl Framing for Delimiter {
    #[inline]
    fn decode<'a>(&mut self, data: &'a [u8]) -> io::Result<Decoded<'a>> {
        let from = std::mem::take(&mut self.searched).min(data.len());
        let Some(end) = self.find(&data[from..]).map(|at| from + at) else {
            self.searched = data.len().saturating_sub(self.delimiter.len() - 1);
            return Ok(Decoded::Partial {
                at_least: self.trim(&data[..self.searched]).len() as u64,
            });
        };
        Ok(Decoded::Frame { message: self.trim(&data[..end]), used: end + self.delimiter.len() })
    }

    /// Refuses a message that would be read as two, so that a client's text cannot forge a frame.
    fn encode(&self, message: &[u8], mut write: impl FnMut(&[u8])) -> io::Result<()> {
        let delimiter = self.delimiter;
        let straddles =
            |cut| message.ends_with(&delimiter[..cut]) && delimiter.starts_with(&delimiter[cut..]);
        if self.find(message).is_some() || (1..delimiter.len()).any(straddles) {
            return Err(unfit("the message holds its delimiter".into()));
        }
        write(message);
        write(delimiter);
        Ok(())
    }
}

impl FixedSize {
    /// Messages of `len` bytes.
    ///
    /// # Panics
    /// If `len` is 0.
    pub const fn new(len: usize) -> Self {
        assert!(len > 0, "a frame cannot be empty");
        Self(len)
    }
}

impl Framing for FixedSize {
    #[inline]
    fn decode<'a>(&mut self, data: &'a [u8]) -> io::Result<Decoded<'a>> {
        let partial = Decoded::Partial { at_least: self.0 as u64 };
        Ok(data.get(..self.0).map_or(partial, |message| Decoded::Frame { message, used: self.0 }))
    }

    fn encode(&self, message: &[u8], mut write: impl FnMut(&[u8])) -> io::Result<()> {
        if message.len() != self.0 {
            return Err(unfit(format!("the message has {} bytes, not {}", message.len(), self.0)));
        }
        write(message);
        Ok(())
    }
}

#[cold]
fn unfit(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}
