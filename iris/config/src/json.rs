//! A tenant as the API takes and shows it: the keys of `[tenants.NAME]`, with PEM text for paths.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize as _;
use serde_json::{Map, Value};

use super::{Bundle, Diagnostic, Problem};

pub type Keys = Map<String, Value>;

const PEM_KEYS: [&str; 2] = ["cert", "key"];

impl Bundle {
    pub fn from_json(mut keys: Keys) -> Result<Self, Diagnostic> {
        keys.retain(|_, value| !value.is_null());
        let mut files = BTreeMap::new();
        for key in PEM_KEYS {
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

    /// What [`Self::from_json`] takes. It holds the private key.
    pub fn to_json(&self) -> Keys {
        let mut keys = Keys::deserialize(self.table()).unwrap_or_default();
        for key in PEM_KEYS {
            let pem = keys.get(key).and_then(Value::as_str).and_then(|name| self.files.get(name));
            keys.extend(pem.map(|pem| (key.to_owned(), pem.as_str().into())));
        }
        keys
    }

    /// Without the private key, which `cert` may hold too.
    pub fn to_public_json(&self) -> Keys {
        static CERTIFICATE: LazyLock<Option<Regex>> = LazyLock::new(|| {
            Regex::new(r"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----").ok()
        });
        let mut keys = self.to_json();
        keys.shift_remove("key");
        if let Some(Value::String(pem)) = keys.get_mut("cert") {
            let blocks = CERTIFICATE.iter().flat_map(|certificate| certificate.find_iter(pem));
            *pem = blocks.map(|block| format!("{}\n", block.as_str())).collect();
        }
        keys
    }

    /// Each key of `patch` replaces its namesake, and null removes it. `add_hosts` adds to `hosts`.
    pub fn patched(&self, mut patch: Keys) -> Result<Self, Diagnostic> {
        let mut keys = self.to_json();
        if let Some(cert) = patch.get("cert").filter(|_| !patch.contains_key("key")) {
            let has_key = |pem: &Value| pem.as_str().is_some_and(|pem| pem.contains("PRIVATE KEY"));
            // A renewed certificate may come alone, for the key that is there.
            let old_key = keys.shift_remove("key").or_else(|| keys.get("cert").cloned());
            let is_needed = !cert.is_null() && !has_key(cert);
            keys.extend(old_key.filter(|_| is_needed).map(|key| ("key".to_owned(), key)));
        }

        let added = patch.shift_remove("add_hosts").unwrap_or_default();
        keys.extend(patch);
        keys.retain(|_, value| !value.is_null());
        match (added, keys.entry("hosts").or_insert_with(|| Value::Array(Vec::new()))) {
            (Value::Null, _) => {}
            (Value::Array(added), Value::Array(hosts)) => {
                let mut known: HashSet<_> = hosts.iter().cloned().collect();
                hosts.extend(added.into_iter().filter(|host| known.insert(host.clone())));
            }
            _ => {
                let help = "write each like [\"acme.com\"]";
                return Err(Problem::new("hosts or add_hosts is not a list", help).at(None));
            }
        }
        Self::from_json(keys)
    }
}
