//! Paths under a deploy tool that unpacks each release in a new folder, and moves a link to it.

use std::fs;
use std::path::{Component, Path, PathBuf};

const LINK: &str = "current";
const RELEASES: &str = "releases";

/// The spelling of a file's path that stays the same when the link moves. `given` is absolute, and
/// `resolved` is the same path with no link in its folders.
pub(super) fn stable_path(given: &Path, resolved: &Path) -> PathBuf {
    // The kernel resolves the working directory, so a relative path has lost the link already.
    let by_link = resolved
        .ancestors()
        .skip(1)
        .find_map(|release| Some(link_to(release)?.join(resolved.strip_prefix(release).ok()?)));
    let is_plain = given.components().all(|part| part != Component::ParentDir);
    by_link.unwrap_or_else(|| if is_plain { given } else { resolved }.to_owned())
}

/// The same file in each release that is still there.
pub(super) fn in_each_release(resolved: &Path) -> Vec<PathBuf> {
    let in_each = |release: &Path| {
        let releases = release.parent().filter(|parent| parent.ends_with(RELEASES))?;
        let inside = link_to(release).and(resolved.strip_prefix(release).ok())?;
        Some(
            fs::read_dir(releases).ok()?.flatten().map(|entry| entry.path().join(inside)).collect(),
        )
    };
    resolved.ancestors().skip(1).find_map(in_each).unwrap_or_default()
}

/// The link that leads to this folder, or to another release beside it.
fn link_to(release: &Path) -> Option<PathBuf> {
    let parent = release.parent()?;
    let leads_here = |target: PathBuf| {
        target == release || (parent.ends_with(RELEASES) && target.parent() == Some(parent))
    };
    let mut links = parent.ancestors().take(2).map(|folder| folder.join(LINK));
    links.find(|link| link.is_symlink() && link.canonicalize().is_ok_and(leads_here))
}
