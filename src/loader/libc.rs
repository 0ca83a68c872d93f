//! Which C library an image has, and what is compiled into its loader.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::search_path::musl_folders;
use crate::base::path;
use crate::base::text::from_name;
use crate::base::version::{Range, Version};
use crate::rootfs::Files;
use crate::target::{Machine, PLATFORMS};

/// The default folders stand side by side, each with a slash at both ends.
static FOLDER_RUN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)(?:/[\w.+/-]*lib[\w.+/-]*/\x00)+").expect("valid"));
static RELEASE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)release version (\d+\.\d+)").expect("valid"));

#[derive(Debug)]
pub struct Libc {
    /// `None` for musl.
    pub glibc: Option<Version>,
    /// `None` in an image without one.
    pub loader: Option<String>,
    pub default_folders: Vec<String>,
    /// What `$LIB` stands for.
    pub lib_token: String,
}

impl Libc {
    pub fn find(files: &Files, machine: &Machine, interpreter: Option<&str>) -> Self {
        let usual = [machine.glibc_loader.as_str(), &machine.musl_loader];
        let loader = interpreter.into_iter().chain(usual).find(|loader| files.exists(loader));
        // Alpine's gcompat puts a shim at glibc's path, and has no libc.so.6 with a cache behind it.
        let shimmed = files.exists(&machine.musl_loader)
            && !files.exists("/etc/ld.so.conf")
            && files.exists("/lib/libgcompat.so.0");
        match loader.map(|loader| if shimmed { &machine.musl_loader } else { loader }) {
            Some(loader) if path::file_name(loader).starts_with("ld-musl-") => Self::musl(files, loader),
            _ => Self::glibc(files, machine, loader),
        }
    }

    pub fn is(&self, range: &Range) -> bool {
        self.glibc.as_ref().is_some_and(|version| range.contains(version))
    }

    fn musl(files: &Files, loader: &str) -> Self {
        let list = path::join(
            path::parent(path::parent(loader)),
            &format!("etc/{}.path", path::file_name(loader).trim_end_matches(".so.1")),
        );
        let listed = files.text(&list).map(|text| musl_folders(files, &text));
        Self {
            glibc: None,
            loader: Some(loader.to_owned()),
            default_folders: listed.unwrap_or_else(|| PLATFORMS.musl.default_folders.clone()),
            lib_token: String::new(),
        }
    }

    fn glibc(files: &Files, machine: &Machine, loader: Option<&str>) -> Self {
        let bytes = loader.and_then(|loader| files.read(loader)).unwrap_or_default();
        let run = FOLDER_RUN.find_iter(&bytes).max_by_key(|run| run.len()).map(|run| from_name(run.as_bytes()));
        let compiled_in =
            run.map(|run| run.split_terminator('\0').map(|folder| folder.trim_end_matches('/').to_owned()).collect());
        let multiarch = format!("lib/{}", machine.triplet);
        let default_folders: Vec<String> = compiled_in.unwrap_or_else(|| {
            match files.is_folder(&format!("/usr/{multiarch}")) || files.is_folder(&format!("/{multiarch}")) {
                true => vec![format!("/{multiarch}"), format!("/usr/{multiarch}"), "/lib".into(), "/usr/lib".into()],
                false => vec!["/lib64".into(), "/usr/lib64".into()],
            }
        });
        let stated = RELEASE.captures(&bytes).and_then(|found| Version::parse(&from_name(&found[1])));
        let named =
            || Version::parse(path::file_name(&files.real_path(loader?)?).strip_prefix("ld-")?.strip_suffix(".so")?);
        Self {
            glibc: Some(stated.or_else(named).unwrap_or_else(|| PLATFORMS.glibc.unstated_version.clone())),
            loader: loader.map(str::to_owned),
            lib_token: if default_folders.iter().any(|folder| folder.ends_with(&multiarch)) {
                multiarch
            } else {
                "lib64".into()
            },
            default_folders,
        }
    }
}
