//! Headers, as `proto/files.proto` describes them.

mod json;

use std::io;

use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[allow(clippy::all, reason = "generated")]
mod generated {
    include!("../generated.rs");
}

pub(super) use generated::{Entry, Operation, Request, Response, Status, Usage};

/// The revision of the protocol, which the server states in its answer to PING.
pub(super) const REVISION: u32 = 1;
pub(super) const LONGEST_REQUEST: usize = 16 << 10;
pub(super) const LONGEST_RESPONSE: usize = 1 << 20;

/// Each failing status, and the kind of error that stands for it on either side.
const KINDS: [(Status, io::ErrorKind); 8] = [
    (Status::NotFound, io::ErrorKind::NotFound),
    (Status::Invalid, io::ErrorKind::InvalidInput),
    (Status::TooLarge, io::ErrorKind::FileTooLarge),
    (Status::ChecksumMismatch, io::ErrorKind::InvalidData),
    (Status::NoSpace, io::ErrorKind::StorageFull),
    (Status::Denied, io::ErrorKind::PermissionDenied),
    (Status::Busy, io::ErrorKind::ResourceBusy),
    (Status::Exists, io::ErrorKind::AlreadyExists),
];

/// How headers are written. A server reads both, and answers in the one that the request used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// Binary protobuf.
    #[default]
    Protobuf,
    /// Protobuf's standard JSON form.
    Json,
}

impl Encoding {
    pub(super) fn of(header: &[u8]) -> Self {
        if header.starts_with(b"{") { Self::Json } else { Self::Protobuf }
    }

    /// Encodes `header`, with its length in the four bytes before it.
    pub(super) fn frame(self, header: &(impl Message + Serialize)) -> Vec<u8> {
        let mut frame = Vec::with_capacity(128);
        frame.extend([0; 4]);
        match self {
            Self::Protobuf => header.encode(&mut frame).expect("a vector grows"),
            Self::Json => serde_json::to_writer(&mut frame, header).expect("its enums are known"),
        }
        let len = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&len.to_be_bytes());
        frame
    }
}

/// The header at the start of `data`, once it is whole. Its frame is 4 bytes longer.
pub(super) fn header(data: &[u8], longest: usize) -> Result<Option<&[u8]>, String> {
    let Some((prefix, rest)) = data.split_first_chunk() else { return Ok(None) };
    match u32::from_be_bytes(*prefix) as usize {
        len if len > longest => Err(format!("a header claims {len} bytes, and may have {longest}")),
        len => Ok(rest.get(..len)),
    }
}

pub(super) fn decode<T: Message + Default + DeserializeOwned>(header: &[u8]) -> Result<T, String> {
    match Encoding::of(header) {
        Encoding::Protobuf => T::decode(header).map_err(|error| error.to_string()),
        Encoding::Json => json::decode(header).map_err(|error| error.to_string()),
    }
}

impl Response {
    pub(super) fn ok() -> Self {
        Self { status: Status::Ok.into(), ..Self::default() }
    }

    pub(super) fn refusal(status: Status, message: impl Into<String>) -> Self {
        Self { status: status.into(), message: message.into(), ..Self::default() }
    }

    /// The error's text goes to the client, so it must not reveal a path on the server. The store's
    /// errors never hold one.
    pub(super) fn failure(error: &io::Error) -> Self {
        use io::ErrorKind::*;
        use rustix::io::Errno;
        let status = match (error.kind(), Errno::from_io_error(error)) {
            (_, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Status::Busy,
            (QuotaExceeded, _) => Status::NoSpace,
            (ReadOnlyFilesystem, _) | (_, Some(Errno::LOOP)) => Status::Denied,
            (IsADirectory | NotADirectory | DirectoryNotEmpty | InvalidFilename, _) => {
                Status::Invalid
            }
            (kind, _) => KINDS.iter().find(|it| it.1 == kind).map_or(Status::Failed, |it| it.0),
        };
        Self::refusal(status, error.to_string())
    }

    /// A refusal becomes an error with the server's message, less any control characters, which a
    /// terminal might obey.
    pub(super) fn into_result(self) -> io::Result<Self> {
        if self.status() == Status::Ok {
            return Ok(self);
        }
        let kind =
            KINDS.iter().find(|it| it.0 == self.status()).map_or(io::ErrorKind::Other, |it| it.1);
        let message = self.message.replace(char::is_control, " ");
        Err(io::Error::new(kind, format!("{message} ({})", self.status().as_str_name())))
    }
}
