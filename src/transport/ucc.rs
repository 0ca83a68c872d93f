//! UCC's one config file, and which of it and the environment wins (`ucc_constructor.c`, `ucc_parser.c`).

use std::collections::HashSet;

use super::mpi::MPI_PREFIX;
use crate::base::path;
use crate::launch::{ConfigLine, Setting};
use crate::loader::{Environment, Load, Mode, Process};
use crate::mount::MountedImage;

/// The first is the list that counts. It inherits from the second.
const LISTS: [&str; 2] = ["UCC_CL_BASIC_TLS", "UCC_TLS"];

/// A transport that a setting tunes or lists.
pub struct Wish {
    pub transport: String,
    pub variable: String,
    pub setting: Setting,
    pub for_mpi_only: bool,
}

/// A list that leaves out a transport which is asked for.
pub struct Exclusion {
    pub variable: String,
    pub list: Setting,
    pub under_mpi_only: bool,
    /// The list's value with that transport in it.
    pub allowing: String,
}

pub struct Ucc<'a> {
    /// libucc, in the process that would use it.
    pub load: Load,
    /// Outside any `[section]`.
    pub lines: Vec<ConfigLine>,
    /// The first line that fails the parse, and why.
    pub fault: Option<(ConfigLine, &'static str)>,
    env: &'a Environment,
}

impl<'a> Ucc<'a> {
    /// The copy that the loader finds, or else the one that Open MPI would reach by its own RPATH.
    pub fn find(mounted: &MountedImage, process: &Process, env: &'a Environment) -> Option<Self> {
        let installed = mounted.inventory.of("ucc").next()?;
        let searched = Some(process.open(installed.component.library.as_ref()?, 0, Mode::Lazy))
            .filter(|load| load.object.is_some());
        let load = searched.unwrap_or_else(|| process.open(&installed.path, 0, Mode::Lazy));
        let prefix = path::parent(path::parent(&load.found()?.opened));
        let files = mounted.files();
        let file = match env.read("UCC_CONFIG_FILE", &files.doubts).filter(|file| !file.eq_ignore_ascii_case("auto")) {
            Some(named) => Some(named.to_owned()),
            None => env
                .get("HOME")
                .map(|home| path::join(home, "ucc.conf"))
                .filter(|file| files.open(file).is_ok())
                .or(Some(path::join(prefix, "share/ucc.conf"))),
        };
        let (lines, fault) =
            file.and_then(|file| Some(parse(&files.real_path(&file)?, &files.text(&file)?))).unwrap_or_default();
        Some(Self { load, lines, fault, env })
    }

    /// The environment is applied first and the file on top. A line is dropped only for the very same name in the
    /// environment.
    fn setting(&self, name: &str, prefix: &str) -> Option<(String, Setting)> {
        let prefixed = format!("{prefix}{name}");
        let in_file = |name: &str| {
            let line = self.lines.iter().find(|line| line.name == name).filter(|_| !self.env.contains_key(name))?;
            Some((name.to_owned(), Setting { value: line.value.clone(), line: Some(line.clone()) }))
        };
        let doubts = &self.load.process.loader.files.doubts;
        let in_env = |name: &str| {
            Some((name.to_owned(), Setting { value: self.env.read(name, doubts)?.to_owned(), line: None }))
        };
        in_file(name).or_else(|| in_file(&prefixed)).or_else(|| in_env(&prefixed)).or_else(|| in_env(name))
    }

    /// Every name that is set, in the environment or the file.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.env
            .keys()
            .chain(self.lines.iter().map(|line| &line.name))
            .map(String::as_str)
            .filter(|name| name.trim_start_matches(MPI_PREFIX).starts_with("UCC_"))
    }

    pub fn wishes(&self) -> Vec<Wish> {
        let mut wishes: Vec<Wish> = Vec::new();
        for name in self.names() {
            let bare = name.trim_start_matches(MPI_PREFIX);
            let Some((_, setting)) = self.setting(name, "") else { continue };
            let value = &setting.value;
            let tuned =
                bare.strip_prefix("UCC_TL_").and_then(|rest| rest.strip_suffix("_TUNE")).filter(|_| tune_wants(value));
            let is_list = LISTS.contains(&bare) && value != "all" && !value.starts_with('^');
            let listed = value.split(',').filter(|item| is_list && !item.is_empty()).map(str::to_owned);
            for transport in tuned.map(str::to_lowercase).into_iter().chain(listed) {
                if wishes.iter().all(|known| known.transport != transport) {
                    wishes.push(Wish {
                        transport,
                        variable: name.to_owned(),
                        setting: setting.clone(),
                        for_mpi_only: bare != name,
                    });
                }
            }
        }
        wishes
    }

    pub fn exclusion(&self, Wish { transport, for_mpi_only, .. }: &Wish) -> Option<Exclusion> {
        let excluding = |prefix: &str| {
            LISTS
                .iter()
                .find_map(|list| self.setting(list, prefix))
                .filter(|(_, list)| !list_allows(&list.value, transport))
        };
        let for_all = excluding("").filter(|_| !for_mpi_only);
        let under_mpi_only = for_all.is_none();
        let (variable, list) = excluding(MPI_PREFIX).or(for_all)?;
        let others =
            |names: &str| names.split(',').filter(|name| name != transport).map(str::to_owned).collect::<Vec<_>>();
        let allowing = match list.value.strip_prefix('^').map(others) {
            Some(rest) if rest.is_empty() => "all".to_owned(),
            Some(rest) => format!("^{}", rest.join(",")),
            None => format!("{},{transport}", list.value),
        };
        Some(Exclusion { variable, list, under_mpi_only, allowing })
    }

    pub fn open_transport(&self, transport: &str) -> Option<Load> {
        let module = format!("{}/ucc/libucc_tl_{transport}.so", path::parent(&self.load.found()?.opened));
        Some(self.load.process.open(&module, self.load.object?, Mode::Lazy))
    }
}

/// `all`, `a,b`, or `^a,b`, where the one `^` excludes every name.
fn list_allows(list: &str, name: &str) -> bool {
    let names = |list: &str| list.split(',').any(|item| item == name);
    list.strip_prefix('^').map_or_else(|| list == "all" || names(list), |excluded| !names(excluded))
}

/// Whether a `TUNE` value does anything but switch collectives off.
fn tune_wants(value: &str) -> bool {
    value.split('#').any(|token| !token.is_empty() && !token.split(':').any(|field| field == "0"))
}

fn parse(file: &str, text: &str) -> (Vec<ConfigLine>, Option<(ConfigLine, &'static str)>) {
    let mut lines = Vec::new();
    let mut seen = HashSet::new();
    let mut section = "";
    let mut follows_a_key = false;
    for (at, raw) in text.trim_start_matches('\u{feff}').split('\n').enumerate() {
        let line = raw.trim_ascii();
        let line = line.split(" ;").next().and_then(|line| line.split("\t;").next()).unwrap_or(line).trim_ascii_end();
        let entry = |name: &str, value: &str| ConfigLine {
            file: file.to_owned(),
            number: at + 1,
            name: name.trim_ascii().to_owned(),
            value: value.trim_ascii().to_owned(),
        };
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let continues = follows_a_key && raw.starts_with([' ', '\t']);
        if !continues && line.starts_with('[') && line.contains(']') {
            (section, follows_a_key) = (line, false);
            continue;
        }
        let Some((name, value)) = line.split_once(['=', ':']) else {
            return (lines, Some((entry(line, ""), "has no =")));
        };
        let entry = entry(name, value);
        if continues {
            return (lines, Some((entry, "is indented, so it repeats the name above it")));
        } else if section.is_empty() && !entry.name.contains("UCC_") {
            return (lines, Some((entry, "is not a UCC_ name")));
        } else if !seen.insert((section, entry.name.clone())) {
            return (lines, Some((entry, "is set a second time")));
        }
        follows_a_key = true;
        lines.extend(section.is_empty().then_some(entry));
    }
    (lines, None)
}
