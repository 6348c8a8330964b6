//! Within this crate, imports run one way. Cargo sees to that only between crates.

#![allow(clippy::unwrap_used, reason = "a failure is the test's result")]

use std::fs;
use std::path::Path;

use regex::Regex;

#[test]
fn a_module_imports_only_from_those_declared_in_later_groups() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for (root, prefix) in [("lib.rs", "crate"), ("proxy/mod.rs", "crate::proxy")] {
        let root = source.join(root);
        let groups = module_groups(&root);
        assert!(groups.len() > 5, "{} declares too few groups", root.display());

        for (position, group) in groups.iter().enumerate() {
            for module in group {
                let path = root.with_file_name(module);
                let text = [read_all(&path), read_all(&path.with_extension("rs"))].concat();
                // `super` reaches a sibling only from the module's own top file.
                let top =
                    [path.join("mod.rs"), path.with_extension("rs")].map(|top| read_all(&top));
                for other in groups[..=position].iter().flatten().filter(|other| *other != module) {
                    let is_imported =
                        mentions(&text, prefix, other) || mentions(&top.concat(), "super", other);
                    assert!(!is_imported, "{prefix}::{module} must not import {prefix}::{other}");
                }
            }
        }
    }
}

/// The names of a file's `mod` lines, in groups that blank lines separate.
fn module_groups(root: &Path) -> Vec<Vec<String>> {
    let declaration = Regex::new(r"(?m)^(?:pub )?mod (\w+);").unwrap();
    let names = |group| declaration.captures_iter(group).map(|found| found[1].to_owned()).collect();
    read_all(root).split("\n\n").map(names).filter(|group: &Vec<_>| !group.is_empty()).collect()
}

fn mentions(text: &str, prefix: &str, module: &str) -> bool {
    Regex::new(&format!(r"\b{prefix}::(\{{[^;]*\b)?{module}\b")).unwrap().is_match(text)
}

/// A Rust file, or all in a folder. Nothing if there is no such path.
fn read_all(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| read_all(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
            fs::read_to_string(path).unwrap_or_default()
        }
        Err(_) => String::new(),
    }
}
