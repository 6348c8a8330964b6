//! Which folder is a config's `state_dir`.

use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{CONTROL, StateDir};
use crate::config::{Launch, Main};

/// In a config's default folder, a link to the one that the config named instead. Without it, a
/// file too broken to name its folder would cut the router off from its last good state.
const SIGNPOST: &str = "elsewhere";

impl StateDir {
    /// It need not exist yet.
    pub fn of(launch: &Launch) -> io::Result<Self> {
        if let Some(path) = launch.preamble().state_dir {
            return Ok(Self(path));
        }
        let signposted = || {
            let named = fs::read_link(default_folder(launch).ok()?.join(SIGNPOST)).ok()?;
            let table = launch.main.read().ok().and_then(|text| text.parse::<toml::Table>().ok());
            let names_none = |table: toml::Table| {
                table.contains_key("pools") && !table.contains_key("state_dir")
            };
            (!table.is_some_and(names_none)).then_some(named)
        };
        let from_systemd = || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next();
        signposted().or_else(from_systemd).map_or_else(|| default_folder(launch), Ok).map(Self)
    }

    /// The folder of the router of this user that last served an admin address.
    pub fn serving(admin: SocketAddr) -> Option<Self> {
        let defaults = fs::read_dir(user_root()?).ok()?.flatten().map(|entry| entry.path());
        let folders = defaults.map(|path| Self(fs::read_link(path.join(SIGNPOST)).unwrap_or(path)));
        let started = |folder: &Self| fs::metadata(folder.0.join(CONTROL)).ok()?.modified().ok();
        folders.filter(|folder| folder.admin_address() == Some(admin)).max_by_key(started)
    }

    /// A user without a writable home goes without.
    pub fn leave_signpost(&self, launch: &Launch) {
        let (Some(_), None, Ok(default)) =
            (launch.main.path(), &launch.state_dir, default_folder(launch))
        else {
            return;
        };
        let _ = fs::remove_file(default.join(SIGNPOST));
        if let (Ok(own), true) = (std::path::absolute(&self.0), default != self.0) {
            let _ = super::create_folder(&default);
            let _ = std::os::unix::fs::symlink(own, default.join(SIGNPOST));
        }
    }
}

fn default_folder(launch: &Launch) -> io::Result<PathBuf> {
    let owner = match &launch.main {
        Main::File(path) => identity_of(path)?.as_os_str().as_bytes().to_vec(),
        // The listener comes first, and the workers may change from run to run.
        Main::Text(text) => {
            format!("{:?} {:?}", text.lines().find(|line| line.contains("address")), launch.admin)
                .into_bytes()
        }
    };
    let root = user_root().ok_or_else(|| io::Error::other("there is no home folder"))?;
    Ok(root.join(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&owner))))
}

/// The file itself is not resolved: a mounted config is a link whose target changes with each edit.
fn identity_of(config: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(config)?;
    let folder = path.parent().unwrap_or(&path).canonicalize()?;
    Ok(folder.join(path.file_name().unwrap_or_default()))
}

fn user_root() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = configured.filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("iris"))
}
