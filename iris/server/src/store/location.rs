//! Which folder is a config's `state_dir`.

use std::ffi::OsStr;
use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use iris_config::{Launch, Main};

use super::db::Store;
use super::{CONTROL, StateDir, releases};

/// In a config's default folder, a link to the one that the config named instead. Without it, a
/// file too broken to name its folder would cut the router off from its last good state.
const REDIRECT_LINK: &str = "elsewhere";

impl StateDir {
    /// It need not exist yet.
    pub fn of(launch: &Launch) -> io::Result<Self> {
        if let Some(path) = launch.preamble().state_dir {
            return Ok(Self(in_earlier_release(launch, &path).unwrap_or(path)));
        }
        let redirected = || {
            let named = fs::read_link(default_folder(launch).ok()?.join(REDIRECT_LINK)).ok()?;
            let table = launch.main.read().ok().and_then(|text| text.parse::<toml::Table>().ok());
            let names_none = |table: toml::Table| {
                table.contains_key("pools") && !table.contains_key("state_dir")
            };
            (!table.is_some_and(names_none)).then_some(named)
        };
        let from_systemd = || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next();
        redirected().or_else(from_systemd).map_or_else(|| default_folder(launch), Ok).map(Self)
    }

    /// The folder of the router of this user that last served an admin address.
    pub fn serving(admin: SocketAddr) -> Option<Self> {
        let defaults = fs::read_dir(user_root()?).ok()?.flatten().map(|entry| entry.path());
        let folders =
            defaults.map(|path| Self(fs::read_link(path.join(REDIRECT_LINK)).unwrap_or(path)));
        let started = |folder: &Self| fs::metadata(folder.0.join(CONTROL)).ok()?.modified().ok();
        folders.filter(|folder| folder.admin_address() == Some(admin)).max_by_key(started)
    }

    /// Locks the folder for a router or a restore, and gives it a path that no link can move. A store
    /// that a deploy left behind in an earlier release goes to where the config now names.
    pub fn claim(self, launch: &Launch) -> io::Result<(Self, File)> {
        let lock = self.lock()?;
        let named = launch.preamble().state_dir.filter(|named| *named != self.0);
        let moved = named.filter(|named| fs::rename(&self.0, named).is_ok());
        let folder = Self(moved.unwrap_or(self.0).canonicalize()?);
        folder.create_links(launch);
        Ok((folder, lock))
    }

    /// A user without a writable home goes without.
    fn create_links(&self, launch: &Launch) {
        let (Some(path), None, Ok(default)) =
            (launch.main.path(), &launch.state_dir, default_folder(launch))
        else {
            return;
        };
        let _ = super::create_folder(&default);
        let _ = fs::remove_file(default.join(REDIRECT_LINK));
        if default.canonicalize().is_ok_and(|default| default != self.0) {
            let _ = symlink(&self.0, default.join(REDIRECT_LINK));
        }
        // Every spelling of the config's path must lead to the one folder.
        for spelling in spellings(path).into_iter().flatten() {
            let _ = folder_for(spelling.as_os_str()).and_then(|alias| symlink(&default, alias));
        }
    }
}

/// A `state_dir` in the config's own folder is a new, empty one each time that a deploy moves the link
/// to that folder. This is the one that was used before.
fn in_earlier_release(launch: &Launch, named: &Path) -> Option<PathBuf> {
    let config =
        launch.main.path().filter(|_| launch.state_dir.is_none() && !Store::exists(named))?;
    let inside = named.strip_prefix(config.parent()?).ok().filter(|inside| inside.is_relative())?;
    let [stable, resolved] = spellings(config).ok()?;
    let earlier = fs::read_link(default_folder(launch).ok()?.join(REDIRECT_LINK)).ok()?;
    let is_same_key = earlier.ends_with(inside.strip_prefix(".").unwrap_or(inside));
    (stable != resolved && is_same_key && Store::exists(&earlier)).then_some(earlier)
}

fn default_folder(launch: &Launch) -> io::Result<PathBuf> {
    let path = match &launch.main {
        Main::File(path) => path,
        // The listener comes first, and the workers may change from run to run.
        Main::Text(text) => {
            let listener = text.lines().find(|line| line.contains("address"));
            return folder_for(format!("{listener:?} {:?}", launch.admin).as_ref());
        }
    };
    let [stable, resolved] = spellings(path)?;
    let own = folder_for(stable.as_os_str())?;
    let is_used = |folder: &Path| Store::exists(folder) || folder.join(REDIRECT_LINK).is_symlink();
    if is_used(&own) {
        return Ok(own);
    }

    let others = releases::in_each_release(&resolved).into_iter().chain([resolved]);
    let used =
        others.flat_map(|path| folder_for(path.as_os_str())).filter(|folder| is_used(folder));
    Ok(used.max_by_key(|folder| Store::last_write(folder)).unwrap_or(own))
}

fn folder_for(owner: &OsStr) -> io::Result<PathBuf> {
    let root = user_root().ok_or_else(|| io::Error::other("there is no home folder"))?;
    Ok(root.join(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(owner.as_bytes()))))
}

/// The path that outlasts a deploy, and the one with no link in its folders. The file itself is not
/// resolved: a mounted config is a link whose target changes with each edit.
fn spellings(config: &Path) -> io::Result<[PathBuf; 2]> {
    let path = std::path::absolute(config)?;
    let folder = path.parent().unwrap_or(&path).canonicalize()?;
    let resolved = folder.join(path.file_name().unwrap_or_default());
    Ok([releases::stable_path(&path, &resolved), resolved])
}

fn user_root() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = configured.filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("iris"))
}
