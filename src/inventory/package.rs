//! A Python package, as its `.dist-info` folder names it.

use crate::base::path;
use crate::base::version::Version;
use crate::rootfs::Files;

#[derive(Clone, Debug)]
pub struct Package {
    /// Lower case, with underscores.
    pub name: String,
    pub version: Option<Version>,
    /// Its `.dist-info` folder.
    pub info: String,
}

impl Package {
    pub fn all_in(files: &Files, folder: &str) -> Vec<Self> {
        let package = |entry: &String| {
            let (name, version) = entry.strip_suffix(".dist-info")?.rsplit_once('-')?;
            Some(Self {
                name: name.to_lowercase().replace(['-', '.'], "_"),
                version: Version::parse(version),
                info: path::join(folder, entry),
            })
        };
        files.list(folder).iter().filter_map(package).collect()
    }
}
