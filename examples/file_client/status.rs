//! Exit statuses. Any other failure is 1, and a wrong command line 2.

use std::io;

use overspill::files::Client;

/// The server cannot be reached, or the connection was lost.
pub const UNREACHABLE: u8 = 3;

/// Whether `error` came of the store's not having `name`. A missing local folder has the same kind,
/// so this asks.
pub async fn is_missing(error: &io::Error, client: &Client, name: &str) -> bool {
    let is_not_found = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    is_not_found(error) && client.stat(name).await.is_err_and(|error| is_not_found(&error))
}

pub fn is_unreachable(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(
        error.kind(),
        ConnectionRefused
            | ConnectionReset
            | ConnectionAborted
            | HostUnreachable
            | NetworkUnreachable
            | NetworkDown
            | NotConnected
            | TimedOut
            | UnexpectedEof
    )
}
