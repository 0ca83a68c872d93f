//! NCCL's choice of a network (`src/plugin/net.cc`): external plugins in turn, then built-in `IB`, then `Socket`.

use super::library::{DATA, NcclLibrary, PluginKind};
use super::settings::NcclSettings;
use super::variables::{Effect, FatalSetting, fatal_settings};
use crate::base::pattern::Glob;
use crate::inventory::{Component, ComponentFile};
use crate::loader::{Load, Mode, Process};
use crate::mount::MountedImage;
use crate::target::Fabric;
use crate::transport::verbs::LIBRARY;

pub const NET_NAME: &str = "NCCL_NET";

#[derive(Clone, Default)]
pub struct Net {
    /// Every `dlopen` that failed, in order.
    pub failures: Vec<Load>,
    /// The libraries that opened, up to the one that is selected.
    pub opened: Vec<Plugin>,
    /// No plugin is selected, and `NCCL_NET` allows a built-in transport that can work. Its doubts are the outcome's.
    pub has_builtin: bool,
}

#[derive(Clone)]
pub struct Plugin {
    pub load: Load,
    pub path: String,
    /// `None` for a plugin of no family that we know.
    pub installed: Option<ComponentFile>,
    pub offered: Vec<u32>,
    /// What `NCCL_NET` may say to select it.
    pub names: Vec<String>,
    pub rejection: Option<PluginRejection>,
}

/// Why a plugin that opened is not used.
#[derive(Clone)]
pub enum PluginRejection {
    NoCommonAbi,
    Settings(Vec<FatalSetting>),
    /// A library that it opens in `init`.
    RuntimeLibrary(Box<Load>),
    /// `NCCL_NET` asks for another.
    NotAskedFor,
}

impl Net {
    /// It leaves `has_builtin` to [`allows_builtin`].
    pub fn select(mounted: &MountedImage, process: &Process, nccl: &NcclLibrary, settings: &NcclSettings) -> Self {
        let doubts = &mounted.files().doubts;
        // However unsure the search is, it can only end at a file that is there.
        let may_find = |start: &str| {
            let is_plugin = |name: &str| name.contains(start) && Component::by_file_name(name).is_none();
            mounted.loader.copies.is_none() || mounted.inventory.names().any(is_plugin)
        };
        let env_plugin = doubts.answer(|| {
            let names = nccl.names(PluginKind::Env, settings.get(PluginKind::Env.variable()));
            names.iter().find_map(|names| {
                Some(nccl.open(process, PluginKind::Env, names).pop().filter(Load::is_ok)?.found()?.path.clone())
            })
        });
        if let Some(file) = if may_find("ccl-env") { &*env_plugin } else { env_plugin.guess() } {
            doubts.raise(format!("{file} answers NCCL's variable look-ups in place of the environment"));
        }
        let net = doubts.answer(|| Self::search(process, nccl, settings));
        let has_met_a_file =
            !net.guess().opened.is_empty() || net.guess().failures.iter().any(|load| load.request.name.contains('/'));
        if has_met_a_file || may_find("ccl") { net.into_value() } else { net.guess().clone() }
    }

    fn search(process: &Process, nccl: &NcclLibrary, settings: &NcclSettings) -> Self {
        let mut net = Self::default();
        for names in nccl.names(PluginKind::Net, settings.get(PluginKind::Net.variable())) {
            for load in nccl.open(process, PluginKind::Net, &names) {
                if load.is_ok() {
                    net.opened.push(Plugin::judge(load, nccl, settings))
                } else {
                    net.failures.push(load)
                }
            }
            if net.selected().is_some() {
                break;
            }
        }
        net
    }

    pub fn selected(&self) -> Option<&Plugin> {
        self.opened.last().filter(|plugin| plugin.rejection.is_none())
    }

    /// The selected plugin, or else the first that opened.
    pub fn plugin(&self) -> Option<&Plugin> {
        self.selected().or(self.opened.first())
    }

    pub fn fatal_settings(&self) -> impl Iterator<Item = &FatalSetting> {
        self.opened.iter().flat_map(|plugin| match &plugin.rejection {
            Some(PluginRejection::Settings(settings)) => settings.as_slice(),
            _ => &[],
        })
    }

    pub fn outcome(&self) -> Outcome {
        match self.selected() {
            _ if self.fatal_settings().any(|setting| setting.effect == Effect::Abort) => Outcome::Fails,
            Some(_) => Outcome::Plugin,
            None if self.has_builtin => Outcome::Builtin,
            None => Outcome::Fails,
        }
    }
}

/// Whether `NCCL_NET` allows a built-in transport that can work.
pub fn allows_builtin(process: &Process, nccl: &NcclLibrary, settings: &NcclSettings, fabric: Option<&Fabric>) -> bool {
    let verbs_work = || {
        fabric.is_none_or(|fabric| fabric.built_in)
            && !settings.is_on("NCCL_IB_DISABLE")
            && open_verbs(process, nccl, settings).is_ok()
    };
    settings
        .get(NET_NAME)
        .is_none_or(|wanted| same_name(nccl, wanted, "Socket") || same_name(nccl, wanted, "IB") && verbs_work())
}

fn same_name(nccl: &NcclLibrary, wanted: &str, name: &str) -> bool {
    let fold =
        |text: &str| if nccl.is(&DATA.config.net_name_ignores_case) { text.to_lowercase() } else { text.to_owned() };
    if name.contains('*') {
        Glob::new(&fold(name)).is_ok_and(|glob| glob.matches(&fold(wanted)))
    } else {
        fold(name) == fold(wanted)
    }
}

impl Plugin {
    fn judge(load: Load, nccl: &NcclLibrary, settings: &NcclSettings) -> Self {
        let files = &load.process.loader.files;
        let kind = PluginKind::Net;
        // `dlsym` searches the library's dependencies too, so a shim may stand before the real plugin.
        let (object, offered) = load
            .closure()
            .map(|object| (object, kind.offered_by(&object.elf)))
            .find(|(_, offered)| !offered.is_empty())
            .unzip();
        let object = object.or(load.found());
        let offered = offered.unwrap_or_default();
        let installed = object.and_then(|object| ComponentFile::of(files, object));
        let abi = nccl.accepts(kind).into_iter().rfind(|abi| offered.contains(abi));
        let symbol = abi.map(|abi| format!("{}{abi}", kind.symbol()));
        let label = object
            .and_then(|object| object.elf.labels.iter().find(|(name, _)| Some(name) == symbol.as_ref()))
            .map(|(_, label)| label.clone());
        let family = installed
            .iter()
            .flat_map(|it| it.component.plugin.iter().flat_map(|family| &family.net_names).map(move |name| (it, name)));
        let aliases = family.filter(|(it, name)| {
            name.releases.as_ref().is_none_or(|range| it.version.is_none() || it.is(range))
                && name.nccl.as_ref().is_none_or(|range| nccl.is(range))
        });
        let mut names: Vec<String> = aliases.map(|(_, name)| name.name.clone()).collect();
        names.extend(label.filter(|label| !names.contains(label)));
        let path = object.map(|object| object.path.clone()).unwrap_or_default();

        let fatal: Vec<_> = load
            .closure()
            .filter_map(|object| ComponentFile::of(files, object))
            .flat_map(|loaded| fatal_settings(&loaded, settings))
            .collect();
        let opened = installed
            .as_ref()
            .and_then(ComponentFile::opens)
            .zip(load.object)
            .map(|(name, caller)| load.process.open(name, caller, Mode::Local));
        let wanted = settings.get(NET_NAME);
        let builtin_wanted =
            wanted.is_some_and(|wanted| ["IB", "Socket"].iter().any(|name| same_name(nccl, wanted, name)));
        if abi.is_some() && wanted.is_some() && !builtin_wanted && names.is_empty() {
            files.doubt(format!("the name that {path} answers to in {NET_NAME} cannot be read"));
        }
        let rejection = match opened.filter(|opened| !opened.is_ok()) {
            _ if abi.is_none() => Some(PluginRejection::NoCommonAbi),
            _ if !fatal.is_empty() => Some(PluginRejection::Settings(fatal)),
            Some(failed) => Some(PluginRejection::RuntimeLibrary(Box::new(failed))),
            None => wanted
                .filter(|wanted| !names.iter().any(|name| same_name(nccl, wanted, name)))
                .map(|_| PluginRejection::NotAskedFor),
        };
        Self { load, path, installed, offered, names, rejection }
    }

    pub fn title(&self) -> String {
        self.installed.as_ref().map_or_else(|| "an unknown plugin".to_owned(), ToString::to_string)
    }

    /// Whether it drives this fabric. `None` when its family is not known.
    pub fn serves(&self, fabric: &Fabric) -> Option<bool> {
        self.installed.as_ref().map(|installed| fabric.plugins.contains(&installed.component.name))
    }

    /// A component among the libraries that it needs.
    pub fn dependency(&self, component: &str) -> Option<ComponentFile> {
        ComponentFile::among(&self.load.process.loader.files, self.load.closure(), component).into_iter().next()
    }
}

/// What NCCL selects, supposing that a plugin which loads and accepts its settings finds its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Plugin,
    Builtin,
    Fails,
}

/// As NCCL opens it for its built-in `IB` transport. A failure is that of the last name.
pub fn open_verbs(process: &Process, nccl: &NcclLibrary, settings: &NcclSettings) -> Load {
    let named = settings.get("NCCL_IBVERBS_LIB").filter(|_| nccl.is(&DATA.config.verbs_variable));
    let open = |name| process.open(name, nccl.object, Mode::Local);
    named.into_iter().chain(["libibverbs.so"]).map(open).find(Load::is_ok).unwrap_or_else(|| open(LIBRARY))
}
