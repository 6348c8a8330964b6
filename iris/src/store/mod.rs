//! `state_dir`: what a router keeps between runs, and what tells the command line how to reach it.

pub mod verdicts;

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write as _};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::{DirBuilderExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

use crate::config::Config;

const LOCK: &str = "lock";
const ADMIN_TOKEN: &str = "admin.token";
const ADMIN_ADDRESS: &str = "admin.address";
const OWNER_ONLY: u32 = 0o700;

pub struct StateDir(PathBuf);

impl StateDir {
    /// The folder of this config. It need not exist yet.
    pub fn of(config: &Config) -> io::Result<Self> {
        let from_systemd = || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next();
        if let Some(path) = config.state_dir.clone().or_else(from_systemd) {
            return Ok(Self(path));
        }
        let owner = match &config.path {
            Some(path) => identity_of(path)?.as_os_str().as_bytes().to_vec(),
            None => {
                format!("{} {}", config.listeners[0].address, config.admin.address).into_bytes()
            }
        };
        let root = user_root().ok_or_else(|| io::Error::other("there is no home folder"))?;
        Ok(Self(root.join(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&owner)))))
    }

    /// The default folder of the router that last served this admin address.
    pub fn serving(admin: SocketAddr) -> Option<Self> {
        let folders = fs::read_dir(user_root()?).ok()?.flatten().map(|entry| Self(entry.path()));
        let started =
            |folder: &Self| fs::metadata(folder.0.join(ADMIN_ADDRESS)).ok()?.modified().ok();
        folders.filter(|folder| folder.admin_address() == Some(admin)).max_by_key(started)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates the folder if need be, and keeps other routers out until the file is closed.
    pub fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(&self.0)?;
        // A folder with other contents may serve other users, and a mounted one may not be ours.
        if fs::read_dir(&self.0)?.next().is_none() {
            let _ = fs::set_permissions(&self.0, Permissions::from_mode(OWNER_ONLY));
        }
        let file = File::options().create(true).append(true).open(self.0.join(LOCK))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => Err(io::Error::other("another router is using it")),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn admin_token(&self) -> Option<String> {
        self.read(ADMIN_TOKEN)
    }

    pub fn generate_admin_token(&self) -> io::Result<String> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
        let token: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        self.write(ADMIN_TOKEN, &token).map(|()| token)
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.read(ADMIN_ADDRESS)?.parse().ok()
    }

    pub fn set_admin_address(&self, address: SocketAddr) -> io::Result<()> {
        self.write(ADMIN_ADDRESS, &address.to_string())
    }

    fn read(&self, name: &str) -> Option<String> {
        let text = fs::read_to_string(self.0.join(name)).ok()?;
        Some(text.trim().to_owned()).filter(|line| !line.is_empty())
    }

    /// Readers see the old text or the new one, also after a crash. Only the owner can read it.
    fn write(&self, name: &str, text: &str) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        writeln!(file, "{text}")?;
        file.as_file().sync_all()?;
        file.persist(self.0.join(name))?;
        File::open(&self.0)?.sync_all()
    }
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
