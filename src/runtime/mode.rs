//! The operator's switch, `OVERSPILL`.

use std::{env, io};

use crate::error::require;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    On,
    /// Stalls are found and reported. Nothing is rescued, diverted or made to wait.
    Report,
    /// Nothing is watched.
    Off,
}

impl Mode {
    pub(crate) fn from_env() -> io::Result<Self> {
        let text = env::var_os("OVERSPILL").unwrap_or_default();
        let mode = match &*text.to_string_lossy().trim().to_ascii_lowercase() {
            "" | "on" => Some(Self::On),
            "report" => Some(Self::Report),
            "off" => Some(Self::Off),
            _ => None,
        };
        require(mode.is_some(), "OVERSPILL", &format!("on, report or off, and not {text:?}"))?;
        Ok(mode.expect("it has been checked"))
    }
}
