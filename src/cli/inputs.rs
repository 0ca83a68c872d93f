//! The files that a run reads, so that none of them, and no image, is written over.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::bytes::Regex;

use super::options::{LintOptions, PolicyOptions};
use crate::base::explained::helped;
use crate::image::Location;
use crate::policy::ConfigFile;
use crate::source::may_be_image;

/// How much of a file is looked at to see whether it is an earlier report.
const REPORT_START: u64 = 4096;
/// How each kind of report starts, and each file that `host` writes. Text has no mark, but a platform in its first line.
static REPORT: LazyLock<Regex> = LazyLock::new(|| {
    let starts = [
        "$",
        r#"\{\s+"schema": \d+,\s+"images""#,
        r#"\{(?s:.*)"driver": \{\s+"name": "imglint""#,
        r#"<\?xml.*\s+<testsuites name="imglint""#,
        "## imglint\n",
        "<!(?s:.*)<title>imglint report<",
        "::(error|warning|notice) ",
        ".*  linux/",
        "# Written by `imglint host",
        r#"\{\s+"format": "imglint-host-capture""#,
    ];
    Regex::new(&format!("^(?:{})", starts.join("|"))).expect("valid")
});

#[derive(Default)]
pub struct Inputs {
    files: Vec<PathBuf>,
    /// Each with the endings of the files in it that are read. With none, any may be.
    folders: Vec<(PathBuf, &'static [&'static str])>,
}

impl Inputs {
    pub fn of_policy(options: &PolicyOptions, targets: &[String]) -> Self {
        let nearest = || ConfigFile::find(&std::env::current_dir().ok()?).filter(|_| !options.no_config);
        let path = options.config.clone().or_else(nearest);
        let config = path.as_deref().and_then(|path| ConfigFile::read(path).ok()).unwrap_or_default();
        let files_in = |list: &str| -> Vec<PathBuf> {
            let names = list.split(',').map(str::trim);
            names.filter(|name| name.ends_with(".toml") || name.contains('/')).map(PathBuf::from).collect()
        };
        let of_config =
            config.targets.iter().flat_map(|list| files_in(list.get_ref())).map(|file| config.resolve(&file));
        let rules = options.rules.iter().cloned().chain(config.rule_paths());
        let targets = targets.iter().flat_map(|list| files_in(list)).chain(of_config);
        Self::default().files(path).paths(rules.chain(targets), &["toml"])
    }

    pub fn of_lint(options: &LintOptions) -> Self {
        // A mounted folder is often the one that is worked in, so only a mounted file counts.
        let mounted = options.mount.iter().filter_map(|mount| mount.split_once(":/")).map(|(source, _)| source);
        Self::of_policy(&options.policy, &options.targets)
            .files(&options.env_file)
            .files(&options.ca_file)
            .files(mounted)
    }

    /// `-` is stdin.
    pub fn files(mut self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let real = |file: &Path| if file == Path::new("-") { "/dev/stdin".into() } else { file.to_owned() };
        self.files.extend(files.into_iter().map(|file| real(file.as_ref())));
        self
    }

    /// Files, and folders whose files with these endings are read.
    pub fn paths(
        mut self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        endings: &'static [&'static str],
    ) -> Self {
        for path in paths {
            // Every file is below `/`, and a running system is no stored image.
            let folder = path.as_ref().canonicalize().ok().filter(|real| real.is_dir() && real.parent().is_some());
            self.folders.extend(folder.map(|folder| (folder, endings)));
            self = self.files([path]);
        }
        self
    }

    pub fn images(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let locations: Vec<Location> = names.into_iter().filter_map(|it| Location::source(it.as_ref()).ok()).collect();
        self.paths(locations.iter().filter_map(Location::path), &[])
    }

    /// A pipe or a terminal loses nothing by being written to.
    pub fn spare(&self, output: &Path) -> Result<()> {
        let Ok(metadata) = output.metadata() else { return Ok(()) };
        let refuse = |what: &str| {
            bail!(helped(format!("{} {what}, and would be overwritten", output.display()), "name another file"))
        };
        if metadata.file_type().is_block_device() {
            return refuse("is a disk");
        } else if !metadata.is_file() {
            return Ok(());
        }
        let real = output.canonicalize()?;
        let is_read_in = |(folder, endings): &(PathBuf, &[&str])| {
            let has_ending = endings.iter().any(|ending| real.extension().is_some_and(|own| own == *ending));
            real.starts_with(folder) && (endings.is_empty() || has_ending)
        };
        if self.files.iter().any(|file| file.metadata().is_ok_and(|input| is_same(&input, &metadata))) {
            refuse("is an input of this run")
        } else if may_be_image(&real) {
            refuse("is an image or an archive, or a part of one")
        } else if self.folders.iter().any(is_read_in) && !is_earlier_report(&real) {
            refuse("is in a folder that this run reads")
        } else {
            Ok(())
        }
    }
}

fn is_earlier_report(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(file).and_then(|file| file.take(REPORT_START).read_to_end(&mut start));
    read.is_ok() && REPORT.is_match(&start)
}

fn is_same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Whether two outputs would end up in one regular file, which need not exist yet.
pub fn collide(one: &Path, other: &Path) -> bool {
    let place = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => one.is_file() && is_same(&one, &other),
        _ => place(one).is_some() && place(one) == place(other),
    }
}
