//! The parts of a config that concern the whole process.

use std::path::{Path, PathBuf};
use std::{env, io};

use overspill::config::Config;

/// The given file, or else `config.json` if there is one. `OVERSPILL_TOKEN` overrides its token.
pub fn load(path: Option<PathBuf>) -> io::Result<Config> {
    let usual = Path::new("config.json");
    let path = path.or_else(|| usual.symlink_metadata().is_ok().then(|| usual.into()));
    let mut config = path.map(Config::load).transpose()?.unwrap_or_default();
    if let Some(token) = env::var_os("OVERSPILL_TOKEN").filter(|token| !token.is_empty()) {
        let token =
            token.to_str().ok_or_else(|| io::Error::other("OVERSPILL_TOKEN is not UTF-8"))?;
        config.set("Token", token)?;
    }
    Ok(config)
}

/// Sets up a server's log and descriptor limit, and returns that limit.
pub fn apply(config: &Config) -> io::Result<Option<u64>> {
    config.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    if let Some(folder) = config.log_dir() {
        super::log::to_files(folder, config.log_lines_per_file())?;
    }
    Ok(super::make_room(config.max_open_files()))
}
