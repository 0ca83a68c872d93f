//! Whether NCCL gets the net plugin that the fabric needs. A lost plugin fails exactly one of these checks.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::plugin::net_name_cure;
use super::verdict::Verdict;
use crate::base::doubt::Answer;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::text::listed;
use crate::inventory::{Component, ComponentFile};
use crate::loader::{LdCache, Load, conf_entries};
use crate::nccl::{NET_NAME, Nccl, NcclLibrary, Outcome, Plugin, PluginKind, PluginRejection, plugins_for};
use crate::policy::evidence::{Evidence, describe_fault, how_found, installed_in, trace};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::target::{CacheState, Fabric};

const NET: PluginKind = PluginKind::Net;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NetPlugin {
    /// The image has a plugin for the fabric.
    Present,
    /// NCCL's search opens it.
    Reachable,
    /// The file that the search ends at loads.
    Loads,
    /// It has an ABI version that NCCL accepts.
    Compatible,
    /// It is the plugin of this fabric.
    ForFabric,
    /// It finds the libraries that it opens at run time.
    Starts,
    /// `NCCL_NET` does not pass over it.
    Selected,
}

impl NetPlugin {
    pub fn verdict(self, context: &Context) -> Verdict {
        let Some((nccl, library)) = context.running() else { return Verdict::NotApplicable };
        let fabric = context.fabric();
        let case = PluginSearch {
            context,
            nccl,
            library,
            fabric,
            required: fabric.filter(|fabric| !fabric.built_in),
            available: context.files().doubts.answer(|| plugins_for(context.mounted, fabric)),
        };
        if let Some((plugin, fabric)) = nccl
            .net
            .selected()
            .zip(case.required)
            .filter(|(plugin, _)| self == Self::ForFabric && case.may_serve(plugin))
        {
            return Verdict::Unknown(
                Observation::new("net", format!("NCCL opens a plugin that may or may not drive {}", fabric.title))
                    .line(case.opens(&plugin.load))
                    .at(&plugin.path),
            );
        }
        let observation = case.loss().filter(|(kind, _)| *kind == self).map(|(_, observation)| observation);
        Verdict::faults(Some(
            observation.map(|observation| observation.at_most(Severity::Warning, case.required.is_none())),
        ))
    }
}

struct PluginSearch<'a> {
    context: &'a Context<'a>,
    nccl: &'a Nccl,
    library: &'a NcclLibrary,
    fabric: Option<&'a Fabric>,
    /// The fabric, if NCCL cannot drive it without a plugin.
    required: Option<&'a Fabric>,
    available: Answer<Vec<&'a ComponentFile>>,
}

impl PluginSearch<'_> {
    fn loss(&self) -> Option<(NetPlugin, Observation)> {
        let net = &self.nccl.net;
        let is_foreign = |installed: Option<&ComponentFile>| {
            self.fabric.zip(installed).is_some_and(|(fabric, it)| !fabric.plugins.contains(&it.component.name))
        };
        if let Some(plugin) =
            net.selected().or(net.opened.iter().find(|plugin| !is_foreign(plugin.installed.as_ref()))).or(net.plugin())
        {
            let stranger = self.required.is_some()
                && plugin.installed.is_none()
                && !plugin.offered.is_empty()
                && !self.may_serve(plugin);
            return if is_foreign(plugin.installed.as_ref()) || stranger {
                self.foreign(plugin)
            } else {
                self.refused(plugin)
            };
        }
        if let Some(load) = net.failures.iter().find(|load| load.request.decisive().is_some()) {
            let installed = load.found().and_then(|found| ComponentFile::of(self.context.files(), found));
            return match (is_foreign(installed.as_ref()), self.required) {
                (true, None) => None,
                (true, Some(_)) if self.has_none() => Some(self.missing()),
                _ => Some((NetPlugin::Loads, self.broken(load, installed.as_ref()))),
            };
        }
        let named = self.nccl.settings.values.contains_key(NET.variable());
        let is_asked_for = |plugin: &&ComponentFile| {
            self.context
                .mounted
                .inventory
                .aliases(&plugin.path)
                .iter()
                .any(|alias| net.failures.iter().any(|load| path::file_name(alias) == load.request.name))
        };
        match self.required {
            Some(_) if self.has_none() => Some(self.missing()),
            Some(_) => Some(self.unreachable()),
            None if named && self.available.guess().iter().any(is_asked_for) => Some(self.unreachable()),
            None if self.fabric.is_none() && !self.context.mounted.scenario.invocation.is_pod => {
                self.traces().map(|observation| (NetPlugin::Present, observation))
            }
            None => None,
        }
    }

    /// A file that could not be read bears on this only when no plugin is known.
    fn has_none(&self) -> bool {
        self.available.guess().is_empty() && self.available.is_empty()
    }

    /// A plugin of no known family is given the benefit of the doubt, unless the image has the right one beside it.
    fn may_serve(&self, plugin: &Plugin) -> bool {
        let over_libfabric = self.fabric.is_some_and(|fabric| fabric.libfabric_provider.is_some());
        plugin.installed.is_none()
            && if over_libfabric { plugin.dependency("libfabric").is_some() } else { self.has_none() }
    }

    /// `on EFA, NCCL will fall back to TCP sockets`
    fn observation(&self, cause: &str) -> Observation {
        let title = self.library.installed.component.title();
        let fails = self.nccl.net.outcome() == Outcome::Fails;
        let effect = match self.required {
            _ if fails => "will refuse to start",
            Some(_) => "will fall back to TCP sockets",
            None if self.nccl.net.selected().is_some() => "may fall back to TCP sockets",
            None => "will run without its net plugin",
        };
        let place = self.fabric.map(|fabric| format!("on {}, ", fabric.title)).unwrap_or_default();
        Observation::new("net", format!("{place}{title} {effect}{cause}")).hint(FixHint::Plugin)
    }

    fn opens(&self, load: &Load) -> String {
        let found = load.found().map(|found| how_found(self.context.mounted, &load.request, &found.path));
        format!(
            "{} asks for {}, and gets {}",
            self.library.installed,
            load.request.name,
            found.unwrap_or_else(|| "a file that does not load".into())
        )
    }

    fn variable(&self) -> Option<Evidence> {
        Some(Evidence::line(self.context.quote(NET.variable(), self.nccl.settings.values.get(NET.variable())?)))
    }

    fn search(&self) -> Vec<Evidence> {
        let failures = &self.nccl.net.failures;
        let library = &self.library.installed;
        let Some(last) = failures.last() else {
            return self
                .variable()
                .into_iter()
                .chain([Evidence::line(format!("with that value, {library} opens no plugin"))])
                .collect();
        };
        let names = failures.iter().map(|load| load.request.name.as_str()).collect::<Vec<_>>().join(", then ");
        let asks = Evidence::line(format!("{library} asks for {names}, and the loader does not find it"));
        self.variable().into_iter().chain([asks]).chain(trace(&last.request)).collect()
    }

    /// Where the right plugin is, and the less obvious reasons why it is not found.
    fn whereabouts(&self) -> Vec<Evidence> {
        let mounted = self.context.mounted;
        let files = self.context.files();
        let Some(plugin) = self.available.guess().first() else { return Vec::new() };
        let asked: Vec<&str> = self
            .nccl
            .net
            .failures
            .iter()
            .chain(self.nccl.net.opened.iter().map(|plugin| &plugin.load))
            .map(|load| load.request.name.as_str())
            .collect();
        let folder = path::parent(&plugin.path);
        let names: Vec<String> =
            files.list(folder).into_iter().filter(|name| name.starts_with(&self.library.prefix(NET))).collect();
        let conf =
            conf_entries(files).into_iter().find(|entry| files.real_path(&entry.folder).as_deref() == Some(folder));
        let key = mounted
            .loader
            .cache
            .entries
            .iter()
            .find(|entry| {
                Component::may_be_plugin(&entry.key) && files.real_path(&entry.path).as_ref() == Some(&plugin.path)
            })
            .map(|entry| &entry.key);
        let shipped = || LdCache::of(&mounted.view.files);
        let cause = match (conf, key) {
            _ if asked.is_empty() || plugin.is_from_host() => None,
            _ if !names.is_empty() && !names.iter().any(|name| asked.contains(&name.as_str())) => {
                Some(format!("there it is named {}", listed(names, 3)))
            }
            _ if self.nccl.net.plugin().is_some() => None,
            (_, Some(key)) if !asked.contains(&key.as_str()) => {
                Some(format!("ldconfig lists it only under its SONAME, {key}"))
            }
            (Some(conf), None) if mounted.scenario.cache == CacheState::Shipped => {
                Some(format!("{} lists that folder, but ldconfig did not run afterwards", conf.file))
            }
            (None, None) if shipped().entries.iter().any(|entry| asked.contains(&entry.key.as_str())) => Some(
                "the image's ld.so.cache has it, but the runtime reruns ldconfig, and no conf file lists that folder"
                    .to_owned(),
            ),
            _ => None,
        };
        [installed_in(mounted, plugin)].into_iter().chain(cause.map(Evidence::line)).collect()
    }

    fn unreachable(&self) -> (NetPlugin, Observation) {
        let observation = self.observation("").lines(self.search()).lines(self.whereabouts());
        (
            NetPlugin::Reachable,
            self.available
                .guess()
                .first()
                .into_iter()
                .fold(observation, |observation, plugin| observation.at(&plugin.path)),
        )
    }

    fn missing(&self) -> (NetPlugin, Observation) {
        let families = self.fabric.map_or(&[][..], |fabric| &fabric.plugins);
        let mounted = self.context.mounted;
        let unusable = mounted
            .inventory
            .installed
            .iter()
            .find(|it| families.contains(&it.component.name) && it.elf.machine != mounted.view.machine.elf_machine);
        let observation = self.observation(&format!(": the image has no {}", families.join(" or ")));
        let observation = match self.nccl.net.plugin() {
            Some(other) => observation.line(self.opens(&other.load)).line(format!("that is {}", other.title())),
            None => observation.lines(self.search()),
        };
        (
            NetPlugin::Present,
            observation
                .lines(unusable.map(|it| Evidence::line(format!("{} is built for another architecture", it.path)))),
        )
    }

    /// With no fabric named: signs that the image once had a plugin, or was meant to have one.
    fn traces(&self) -> Option<Observation> {
        let mounted = self.context.mounted;
        let files = self.context.files();
        let (component, family) = Component::all()
            .iter()
            .find_map(|it| Some((it, it.plugin.as_ref().filter(|family| family.implies_target.is_some())?)))?;
        let prefix = family.companions.as_ref()?;
        let libfabric = mounted
            .inventory
            .installed
            .iter()
            .find(|it| it.component.name == "libfabric" && path::is_within(&it.path, prefix))
            .map(|it| installed_in(mounted, it));
        let dangling: Vec<_> = conf_entries(files).into_iter().filter(|entry| !files.exists(&entry.folder)).collect();
        // Entries for both the plugin and libfabric, with neither there, await the host's mount.
        let awaits_mount = dangling.iter().any(|entry| path::is_within(&entry.folder, prefix));
        let entry = dangling.iter().find(|entry| !awaits_mount && Glob::any(&family.homes, &entry.folder));
        let signs: Vec<_> =
            libfabric
                .into_iter()
                .chain(entry.map(|entry| {
                    Evidence::line(format!("{} lists {}, which does not exist", entry.file, entry.folder))
                }))
                .collect();
        let message = format!(
            "the image seems meant for EFA, and has no {}: there NCCL would fall back to TCP sockets",
            component.name
        );
        (!signs.is_empty()).then(|| {
            Observation::new("net", message).lines(signs).line("name the fabric with --target to have it judged")
        })
    }

    fn broken(&self, load: &Load, installed: Option<&ComponentFile>) -> Observation {
        let path = load
            .found()
            .map(|found| &found.path)
            .or(load.request.decisive().map(|step| &step.path))
            .map_or("", String::as_str);
        let observation = self
            .observation(&format!(": {} does not load", installed.map_or("its plugin", |it| it.component.title())))
            .at(path)
            .lines(self.variable());
        observation
            .lines(load.found().map(|_| Evidence::line(self.opens(load))))
            .lines(describe_fault(self.context.mounted, load))
    }

    fn foreign(&self, plugin: &Plugin) -> Option<(NetPlugin, Observation)> {
        match self.required {
            Some(_) if self.has_none() => Some(self.missing()),
            None if plugin.rejection.is_some() => None,
            _ => {
                let title = plugin.installed.as_ref().map_or("another plugin", |it| it.component.title());
                let observation = self
                    .observation(&format!(": it opens {title}"))
                    .at(&plugin.path)
                    .lines(self.variable())
                    .line(self.opens(&plugin.load));
                Some((NetPlugin::ForFabric, observation.lines(self.whereabouts())))
            }
        }
    }

    fn refused(&self, plugin: &Plugin) -> Option<(NetPlugin, Observation)> {
        let about = |cause: &str| self.observation(cause).at(&plugin.path).line(self.opens(&plugin.load));
        match plugin.rejection.as_ref()? {
            PluginRejection::NoCommonAbi => {
                let span = |abis: &[u32]| match abis {
                    [] => "none".to_owned(),
                    [only] => format!("v{only}"),
                    [oldest, .., newest] => format!("v{oldest} to v{newest}"),
                };
                let abis = format!(
                    "of {}N it has {}, and {} accepts {}",
                    NET.symbol(),
                    span(&plugin.offered),
                    self.library.installed,
                    span(&self.library.accepts(NET))
                );
                Some((
                    NetPlugin::Compatible,
                    about(&format!(": it has no ABI version in common with {}", plugin.title())).line(abis),
                ))
            }
            PluginRejection::RuntimeLibrary(load) => {
                let observation = about(&format!(": {} cannot open {}", plugin.title(), load.request.name))
                    .lines(describe_fault(self.context.mounted, load));
                Some((NetPlugin::Starts, observation.hint(FixHint::BareName { name: load.request.name.clone() })))
            }
            PluginRejection::NotAskedFor if self.required.is_some() && self.nccl.net.has_builtin => {
                let observation = about(&format!(": {NET_NAME} passes over the plugin"))
                    .line(self.context.quote(NET_NAME, self.nccl.settings.values.get(NET_NAME)?));
                Some((NetPlugin::Selected, observation.hint(net_name_cure(self.context, self.nccl))))
            }
            // These have ids of their own: `variable-fatal` and `nccl-net-unavailable`.
            PluginRejection::NotAskedFor | PluginRejection::Settings(_) => None,
        }
    }
}
