//! Servers of the first release, which know none of the protocol's additions.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Client;
use crate::files::wire::Operation;

/// What needs revision 1 of the protocol.
#[derive(Clone, Copy)]
pub(super) enum Feature {
    Permissions,
    Checksums,
    Resume,
    Compare,
    Rename,
    CreateDir,
    Usage,
}

/// What a client has learnt of its server.
#[derive(Debug, Default)]
pub(super) struct Revision {
    /// An old server is asked again each time, since it may have been upgraded.
    is_current: AtomicBool,
    warned: [AtomicBool; Feature::Usage as usize + 1],
}

impl Feature {
    fn lack(self) -> String {
        let ability = match self {
            Self::Permissions => {
                "keep permissions: its files are not executable, and as readable as its umask allows"
            }
            Self::Checksums => "keep checksums: downloads are not checked for damage",
            Self::Resume => "resume a transfer: one that is interrupted starts again",
            Self::Compare => "compare files",
            Self::Rename => "move files",
            Self::CreateDir => "make an empty directory, or keep one private",
            Self::Usage => "report its usage",
        };
        format!("the server is too old to {ability}")
    }
}

impl Client {
    /// For a request that cannot do without `feature`.
    pub(super) async fn require(&self, feature: Feature) -> io::Result<()> {
        match self.is_current().await? {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::Unsupported, feature.lack())),
        }
    }

    /// For a request that can do without `feature`.
    pub(super) async fn supports(&self, feature: Feature) -> io::Result<bool> {
        let is_current = self.is_current().await?;
        if !is_current {
            self.warn_once(feature);
        }
        Ok(is_current)
    }

    pub(super) fn warn_once(&self, lacking: Feature) {
        if !self.0.revision.warned[lacking as usize].swap(true, Relaxed) {
            tracing::warn!(target: "overspill::files", "{}", lacking.lack());
        }
    }

    /// It has to ask, since an old server would ignore a new field, or close the connection over it.
    async fn is_current(&self) -> io::Result<bool> {
        let known = &self.0.revision.is_current;
        if !known.load(Relaxed) {
            let (response, conn) = self.exchange(&self.request(Operation::Ping, "")).await?;
            conn.release();
            known.fetch_or(response.revision >= 1, Relaxed);
        }
        Ok(known.load(Relaxed))
    }
}
