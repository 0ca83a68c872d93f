//! `ld.so.conf` and what it includes. Only ldconfig reads these; the loader never does.

use std::collections::HashSet;

use crate::base::path;
use crate::rootfs::Files;

pub const CONF_FILE: &str = "/etc/ld.so.conf";
const DEPTH_LIMIT: usize = 16;

#[derive(Clone, Debug)]
pub struct ConfEntry {
    pub folder: String,
    pub file: String,
}

/// In the order that ldconfig meets them.
pub fn conf_entries(files: &Files) -> Vec<ConfEntry> {
    let mut entries = Vec::new();
    read(files, CONF_FILE, 0, &mut HashSet::new(), &mut entries);
    entries
}

fn read(files: &Files, file: &str, depth: usize, seen: &mut HashSet<String>, entries: &mut Vec<ConfEntry>) {
    if depth > DEPTH_LIMIT {
        return files.doubt(format!("{file} is included deeper than the limit of {DEPTH_LIMIT}"));
    } else if !files.real_path(file).is_some_and(|real| seen.insert(real)) {
        return;
    }
    for line in files.text(file).unwrap_or_default().split('\n') {
        let line = line.split('#').next().unwrap_or_default().trim_ascii_start();
        match line.split_once([' ', '\t']) {
            Some(("include", patterns)) => {
                for pattern in patterns.split([' ', '\t']).filter(|pattern| !pattern.is_empty()) {
                    let pattern = if pattern.starts_with('/') {
                        pattern.to_owned()
                    } else {
                        path::join(path::parent(file), pattern)
                    };
                    files.glob(&pattern).iter().for_each(|included| read(files, included, depth + 1, seen, entries));
                }
            }
            Some((word, _)) if word.eq_ignore_ascii_case("hwcap") => {}
            _ => {
                let folder = line.trim_ascii_end().trim_end_matches('/');
                entries.extend(
                    (!folder.is_empty()).then(|| ConfEntry { folder: folder.to_owned(), file: file.to_owned() }),
                );
            }
        }
    }
}
