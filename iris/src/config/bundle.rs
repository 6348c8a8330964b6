//! A piece of config together with the files that it names, so that it loads without the disk.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Diagnostic, NamedFile, Problem};

/// Bounds what one tenant can cost to store and to load.
pub const MAX_TENANT_SIZE: usize = 1 << 20;

/// The store keeps these, so this is a format.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundle {
    /// TOML.
    pub(super) text: String,
    /// By the name that `text` has for each.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) files: BTreeMap<String, String>,
}

/// Checked text, whose files have not been read yet.
pub struct Draft {
    pub(super) table: toml::Table,
    pub(super) named: Vec<(String, NamedFile)>,
}

impl Draft {
    pub fn files(&self) -> impl Iterator<Item = &NamedFile> {
        self.named.iter().map(|(_, file)| file)
    }

    pub fn bundle(&self) -> Result<Bundle, Diagnostic> {
        let read = |(name, file): &(String, NamedFile)| {
            Ok((name.clone(), String::from_utf8_lossy(&file.read()?).into_owned()))
        };
        let files = self.named.iter().map(read).collect::<Result<_, Diagnostic>>()?;
        Ok(Bundle { text: self.table.to_string(), files })
    }
}

impl Bundle {
    /// A tenant as the API takes it: the keys of `[tenants.NAME]`, with PEM text for paths.
    pub fn from_json(mut keys: Map<String, Value>) -> Result<Self, Diagnostic> {
        keys.retain(|_, value| !value.is_null());
        let mut files = BTreeMap::new();
        for key in ["cert", "key"] {
            let Some(value) = keys.get_mut(key) else { continue };
            // Whatever else it is, it must not be shown.
            let Some(pem) = value.as_str().filter(|text| text.contains("-----BEGIN")) else {
                let help = "send the file's content, not its path";
                return Err(Problem::new(format!("{key} is not PEM text"), help).at(None));
            };
            files.insert(key.to_owned(), pem.to_owned());
            *value = key.into();
        }
        let table = toml::Table::deserialize(Value::Object(keys)).map_err(|error| {
            Problem::new(error.to_string(), "leave out nulls, and keep numbers small").at(None)
        })?;
        Ok(Self { text: table.to_string(), files })
    }

    pub fn size(&self) -> usize {
        self.text.len() + self.files.values().map(String::len).sum::<usize>()
    }

    /// Of the text alone. Never zero.
    pub fn text_digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.text.as_bytes()).max(1)
    }

    /// Never zero.
    pub fn digest(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        for part in std::iter::once(&self.text).chain(self.files.values()) {
            hasher.update(&(part.len() as u64).to_le_bytes());
            hasher.update(part.as_bytes());
        }
        hasher.digest().max(1)
    }
}

/// It holds keys and the seed.
impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bundle(..)")
    }
}
