//! How UCX finds its modules (`ucs/sys/module.c`), and which transports its settings leave (`ucp/core/ucp_context.c`).

use super::data::{DATA, Device};
use super::devices::{linked, verbs_gap};
use super::gap::{Gap, Lost, Model, Need, from_environment, verbs_providers};
use crate::base::path;
use crate::base::pattern::Glob;
use crate::excerpt::Excerpt;
use crate::launch::{ConfigLine, Setting, Settings};
use crate::loader::{Load, Mode, Object, Process};
use crate::stack::Stack;
use crate::target::Fabric;

const TRANSPORTS: &str = "UCX_TLS";
const MODULES: &str = "UCX_MODULES";
const NET_DEVICES: &str = "UCX_NET_DEVICES";
const SYSTEM_CONFIG: &str = "/etc/ucx";

pub struct Ucx {
    process: Process,
    /// The place of libucs, which opens the modules.
    opener: usize,
    /// Of all its config files. A later one wins.
    lines: Vec<ConfigLine>,
}

impl Ucx {
    /// The copy that `user` links.
    pub fn of(stack: &Stack, process: &Process, user: usize) -> Option<Self> {
        let opener = linked(process, user, "libucs")?;
        let library = &process.objects[opener];
        let has_system_config = stack.files().exists(&path::join(SYSTEM_CONFIG, "ucx.conf"))
            && built_in_folders(stack, library).iter().any(|it| it == SYSTEM_CONFIG);
        let folders = [
            has_system_config.then(|| SYSTEM_CONFIG.to_owned()),
            Some(path::join(path::parent(&library.opened), "../etc/ucx")),
            stack.env.get("HOME").cloned(),
            stack.value("UCX_CONFIG_DIR").map(str::to_owned),
            Some(stack.files().working_folder.clone()),
        ];
        let files =
            folders.into_iter().flatten().filter_map(|it| stack.files().real_path(&path::join(&it, "ucx.conf")));
        let lines = files.flat_map(|file| parse(&file, &stack.files().text(&file).unwrap_or_default())).collect();
        Some(Self { process: process.clone(), opener, lines })
    }

    fn setting(&self, stack: &Stack, name: &str) -> Option<(String, Setting)> {
        from_environment(stack, name).or_else(|| {
            let line = self.lines.iter().rfind(|line| line.name == name)?;
            Some((name.to_owned(), Setting { value: line.value.clone(), line: Some(line.clone()) }))
        })
    }

    /// Beside libucs, and then in the folder that it was built for. The file has libucs's own suffix.
    fn open(&self, stack: &Stack, process: &Process, module: &str) -> Load {
        let library = &self.process.objects[self.opener];
        let own_name = path::file_name(&library.opened);
        let suffix = own_name.find('.').map_or(".so", |at| &own_name[at..]);
        let open = |folder: &str| process.open(&format!("{folder}/libuct_{module}{suffix}"), self.opener, Mode::Lazy);
        let beside = open(&path::join(path::parent(&library.opened), "ucx"));
        if beside.is_ok() {
            return beside;
        }
        let built_in =
            || built_in_folders(stack, library).into_iter().find(|it| it.ends_with("/ucx") && it.contains("/lib"));
        let second =
            self.setting(stack, "UCX_MODULE_DIR").map(|(_, it)| it.value).or_else(built_in).map(|it| open(&it));
        second.filter(|it| it.is_ok() || it.object.is_some() && beside.object.is_none()).unwrap_or(beside)
    }

    /// The process with a device's modules, and the place of the main one.
    fn start(&self, stack: &Stack, device: &Device, lost: Lost) -> Result<(Process, usize), Box<Gap>> {
        let mut process = self.process.clone();
        let mut main = 0;
        // `ib` opens `ib_efa`, which the settings know as `efa`.
        let steps = device.module.match_indices('_').map(|(end, _)| &device.module[..end]);
        for module in steps.chain([device.module.as_str()]) {
            let short = module.rsplit('_').next().unwrap_or(module);
            if let Some(setting) = self.setting(stack, MODULES).filter(|(_, it)| !allows(&it.value, |it| it == short)) {
                let gap = Gap::new(lost, format!("{MODULES} leaves out UCX's module {short}"));
                return Err(Box::new(gap.under(Some(setting)).overruled_by(&[(MODULES, "all")])));
            }
            let load = self.open(stack, &process, module);
            let Some(object) = load.object.filter(|_| load.is_ok()) else {
                let what = format!("UCX's module {}", path::file_name(&load.request.name));
                return Err(Box::new(Gap::unloaded(lost, &what, load)));
            };
            (process, main) = (load.process, object);
        }
        for module in &device.may_load {
            let (load, _) = stack.files().doubts.during(|| self.open(stack, &process, module));
            process = if load.is_ok() { load.process } else { process };
        }
        match self.setting(stack, TRANSPORTS).filter(|(_, list)| !allows_one(&list.value, &device.transports)) {
            Some(setting) => {
                let allowing = allowing(&setting.1.value, device);
                let gap = Gap::new(lost, format!("{TRANSPORTS} leaves out {}", device.name)).under(Some(setting));
                Err(Box::new(gap.overruled_by(&[(TRANSPORTS, &allowing)])))
            }
            None => Ok((process, main)),
        }
    }

    pub fn fabric_gap(&self, stack: &Stack, fabric: &Fabric) -> Option<Gap> {
        let Some(provider) = verbs_providers(fabric).first() else {
            let gap = Gap::new(Lost::Fabric, format!("UCX has no transport for {}", fabric.title));
            return Some(Gap { is_incidental: true, ..gap });
        };
        let device = DATA.ucx.devices.get(provider).unwrap_or(&DATA.ucx.devices["verbs"]);
        let only_sockets = || {
            let is_for_sockets = |list: &str| list.split(',').all(|it| Glob::any(&DATA.ucx.socket_devices, it));
            let setting = self.setting(stack, NET_DEVICES).filter(|(_, list)| is_for_sockets(&list.value))?;
            let gap = Gap::new(Lost::Fabric, format!("{NET_DEVICES} names no RDMA device")).under(Some(setting));
            Some(gap.overruled_by(&[(NET_DEVICES, "all")]))
        };
        match self.start(stack, device, Lost::Fabric) {
            Ok((process, module)) => verbs_gap(stack, &process, module, fabric).or_else(only_sockets),
            Err(gap) => Some(*gap),
        }
    }

    pub fn gpu_gap(&self, stack: &Stack, gpu: Option<&str>) -> Option<Gap> {
        self.start(stack, DATA.ucx.devices.get(gpu?)?, Lost::GpuMemory).err().map(|gap| *gap)
    }
}

impl Model for Ucx {
    fn process(&self) -> &Process {
        &self.process
    }

    fn gaps(&self, stack: &Stack, need: Need) -> Vec<Gap> {
        need.fabric.and_then(|it| self.fabric_gap(stack, it)).into_iter().chain(self.gpu_gap(stack, need.gpu)).collect()
    }
}

fn built_in_folders(stack: &Stack, library: &Object) -> Vec<String> {
    stack.files().excerpt(&library.path, Excerpt::Folders).unwrap_or_default().lines().map(str::to_owned).collect()
}

/// `all`, `a,b`, or `^a,b`, where the one `^` excludes every name.
fn allows(list: &str, means: impl Fn(&str) -> bool) -> bool {
    let names = |list: &str| list.split(',').any(&means);
    list.strip_prefix('^').map_or_else(|| list == "all" || names(list), |excluded| !names(excluded))
}

/// A leading backslash keeps a name from being an alias.
fn stands_for(name: &str, transport: &String) -> bool {
    name.trim_start_matches('\\') == transport || DATA.ucx.aliases.get(name).is_some_and(|it| it.contains(transport))
}

fn allows_one(list: &str, transports: &[String]) -> bool {
    transports.iter().any(|transport| allows(list, |name| stands_for(name, transport)))
}

fn allowing(list: &str, device: &Device) -> String {
    let Some(excluded) = list.strip_prefix('^') else { return format!("{list},{}", device.name) };
    let is_other = |name: &&str| !device.transports.iter().any(|transport| stands_for(name, transport));
    let rest: Vec<&str> = excluded.split(',').filter(is_other).collect();
    if rest.is_empty() { "all".to_owned() } else { format!("^{}", rest.join(",")) }
}

/// A section with a line such as `CPU model=Grace` is for some machines alone, and is left out from there on.
fn parse(file: &str, text: &str) -> Vec<ConfigLine> {
    let mut lines = Vec::new();
    let mut applies = true;
    for (at, line) in text.trim_start_matches('\u{feff}').split('\n').enumerate() {
        let line = line.split(" ;").next().unwrap_or_default().trim_ascii();
        applies |= line.starts_with('[');
        let Some((name, value)) = line.split_once(['=', ':']).filter(|_| !line.starts_with(['#', ';', '['])) else {
            continue;
        };
        applies &= name.starts_with("UCX_");
        let [name, value] = [name, value].map(|it| it.trim_ascii().to_owned());
        lines.extend(applies.then(|| ConfigLine { file: file.to_owned(), number: at + 1, name, value }));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_transports_has_aliases_and_negation() {
        let verbs = &DATA.ucx.devices["verbs"];
        for (list, mended) in [
            ("all", None),
            ("rc,cuda,sm", None),
            ("^rc", None),
            ("\\rc_mlx5", None),
            ("^tcp,gdr_copy", None),
            ("\\rc", Some("\\rc,ib")),
            ("ud:aux,tcp", Some("ud:aux,tcp,ib")),
            ("^ib", Some("all")),
            ("^rc,cma,ud,dc", Some("^cma")),
        ] {
            assert_eq!((!allows_one(list, &verbs.transports)).then(|| allowing(list, verbs)).as_deref(), mended);
        }
    }
}
