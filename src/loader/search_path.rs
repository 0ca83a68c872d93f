//! The lists of folders that a loader searches.

use crate::rootfs::Files;

const LIST_LIMIT: usize = 1000;

pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
/// The `PATH` of a container whose image sets none.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const PRELOAD: &str = "LD_PRELOAD";

/// The folders of one search path.
pub fn within_list_limit(files: &Files, mut folders: impl Iterator<Item = String>) -> Vec<String> {
    let kept = folders.by_ref().take(LIST_LIMIT).collect();
    if folders.next().is_some() {
        files.doubt(format!("a search path has more than the limit of {LIST_LIMIT} folders"));
    }
    kept
}

/// Whether the working folder bears on a search path.
pub fn has_relative_folder(list: &str) -> bool {
    !list.is_empty() && list.split(':').any(|folder| !folder.starts_with('/'))
}

pub fn musl_folders(files: &Files, list: &str) -> Vec<String> {
    within_list_limit(files, list.split([':', '\n']).filter(|folder| !folder.is_empty()).map(str::to_owned))
}
