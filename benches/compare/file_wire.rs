//! The file service's headers, for its load and for its tokio peer.

use std::io;

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

#[allow(clippy::all, dead_code, reason = "generated")]
mod generated {
    include!("../../src/files/generated.rs");
}

pub use generated::{Operation, Request, Response, Status};

pub fn frame(header: &(impl Message + serde::Serialize), json: bool) -> Vec<u8> {
    let header = if json { serde_json::to_vec(header).unwrap() } else { header.encode_to_vec() };
    [&(header.len() as u32).to_be_bytes(), &header[..]].concat()
}

/// A header, and whether it was in JSON.
pub async fn read<T>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<(T, bool)>
where
    T: Message + Default + serde::de::DeserializeOwned,
{
    let mut header = vec![0; stream.read_u32().await?.min(1 << 20) as usize];
    stream.read_exact(&mut header).await?;
    let json = header.starts_with(b"{");
    Ok((if json { serde_json::from_slice(&header)? } else { T::decode(&header[..])? }, json))
}
