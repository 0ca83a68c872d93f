//! Checks on the plugin that is selected, and on the other kinds of plugin beside it.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::base::path;
use crate::base::text::listed;
use crate::inventory::ComponentFile;
use crate::loader::{LIBRARY_PATH, Load, conf_entries};
use crate::nccl::{NET_NAME, Nccl, PluginKind, PluginRejection, lacks_aws_support};
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::{describe_fault, how_found, installed_in};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PluginCheck {
    /// `NCCL_NET` names a network that is there.
    NetNameMatches,
    /// The plugin's release knows the target's instance type.
    KnowsInstance,
    /// NCCL and libfabric are as new as the plugin needs.
    FloorsHold,
    /// On EFA, the plugin was built with AWS support.
    BuiltForAws,
    /// The tuner, GIN and profiler plugins of its family are of its build, and no newer build lies behind it.
    OneBuild,
}

impl PluginCheck {
    pub fn verdict(self, context: &Context) -> Verdict {
        let Some((nccl, _)) = context.running() else { return Verdict::NotApplicable };
        let serving = nccl
            .net
            .selected()
            .filter(|plugin| context.fabric().is_none_or(|fabric| plugin.serves(fabric) == Some(true)));
        let plugin = serving.and_then(|plugin| plugin.installed.as_ref()).filter(|installed| !installed.is_from_host());
        Verdict::faults(match self {
            Self::NetNameMatches => Some(Vec::from_iter(net_unavailable(context, nccl))),
            Self::KnowsInstance => plugin.map(|plugin| too_old_for_instance(context, plugin)),
            Self::FloorsHold => plugin.map(|plugin| below_floors(context, nccl, plugin)),
            Self::BuiltForAws => plugin.map(|plugin| Vec::from_iter(without_aws(context, plugin))),
            Self::OneBuild => plugin.map(|plugin| mixed_builds(context, nccl, plugin)),
        })
    }
}

fn net_unavailable(context: &Context, nccl: &Nccl) -> Option<Observation> {
    let setting = nccl.settings.setting(NET_NAME).filter(|_| nccl.net.selected().is_none())?;
    nccl.outcome.rely();
    if nccl.net.has_builtin {
        return None;
    }
    let passed_over =
        nccl.net.opened.iter().find(|plugin| matches!(plugin.rejection, Some(PluginRejection::NotAskedFor)));
    let offered = match passed_over {
        Some(plugin) => format!(
            "{} answers to {}",
            plugin.title(),
            listed(plugin.names.iter().filter(|name| !name.contains('*')).map(|name| format!("{name:?}")), 3)
        ),
        None if setting.value.eq_ignore_ascii_case("IB") => {
            "built-in IB needs libibverbs, no NCCL_IB_DISABLE, and an InfiniBand or RoCE port".to_owned()
        }
        None => "no plugin starts, and the built-in names are \"IB\" and \"Socket\"".to_owned(),
    };
    let message = format!(
        "NCCL will refuse to start: {NET_NAME} asks for {:?}, and no network of that name is there",
        setting.value
    );
    Some(
        Observation::new(NET_NAME, message)
            .line(context.quote(NET_NAME, setting))
            .line(offered)
            .hint(net_name_cure(context, nccl)),
    )
}

/// Naming the plugin keeps what the setting was for: an error in place of a silent fallback.
pub fn net_name_cure(context: &Context, nccl: &Nccl) -> FixHint {
    let fabric = context.fabric();
    let plugin = nccl.net.plugin().filter(|plugin| fabric.is_none_or(|fabric| plugin.serves(fabric) == Some(true)));
    let name = plugin.and_then(|plugin| plugin.names.iter().find(|name| !name.contains('*')));
    // Where the fabric's plugin is lost, that is what needs mending. Unsetting the name would only hide it.
    let may_unset = plugin.is_some() || fabric.is_none_or(|fabric| fabric.built_in);
    let setting = nccl.settings.values.get(NET_NAME).filter(|_| may_unset);
    let unset = setting.map(|setting| Fix { is_unsafe: true, ..Fix::new([setting.change(NET_NAME, None)]) });
    FixHint::Ready(name.map(|name| Fix::new([Action::set(NET_NAME, name)])).into_iter().chain(unset).collect())
}

fn too_old_for_instance(context: &Context, plugin: &ComponentFile) -> Vec<Observation> {
    let needs = context
        .mounted
        .scenario
        .place
        .instance
        .iter()
        .flat_map(|instance| instance.needs.iter().map(move |pin| (instance, pin)));
    let unmet = needs.filter(|(_, pin)| {
        pin.component == plugin.component.name && plugin.version.is_some() && !plugin.is(&pin.range)
    });
    unmet
        .map(|(instance, pin)| {
            Observation::new(
                &pin.component,
                format!("{plugin} does not know {} instances, which need {pin}", instance.name),
            )
            .at(&plugin.path)
            .lines([installed_in(context.mounted, plugin)])
        })
        .collect()
}

fn below_floors(context: &Context, nccl: &Nccl, plugin: &ComponentFile) -> Vec<Observation> {
    let floors = plugin
        .component
        .floors
        .iter()
        .filter(|floor| plugin.is(&floor.releases) && !(floor.aws_only && lacks_aws_support(plugin)));
    let unmet = floors.filter_map(|floor| {
        let loaded = nccl
            .loaded(&floor.needs.component)
            .into_iter()
            .find(|it| it.version.is_some() && !it.is(&floor.needs.range))?;
        let observation =
            Observation::new(&floor.needs.component, format!("{plugin} needs {}, and gets {loaded}", floor.needs));
        Some(
            observation
                .at(&loaded.path)
                .lines([installed_in(context.mounted, &loaded)])
                .hint(FixHint::Version(floor.needs.clone())),
        )
    });
    unmet.collect()
}

fn without_aws(context: &Context, plugin: &ComponentFile) -> Option<Observation> {
    let observation = Observation::new(
        "net",
        format!("{plugin} was built without AWS support, so it has no tuner and no instance defaults"),
    );
    lacks_aws_support(plugin).then(|| observation.at(&plugin.path).lines([installed_in(context.mounted, plugin)]))
}

fn mixed_builds(context: &Context, nccl: &Nccl, plugin: &ComponentFile) -> Vec<Observation> {
    let mixed = |kind: PluginKind| {
        let load = nccl.open_plugins(kind).into_iter().find(Load::is_ok)?;
        let other = ComponentFile::of(context.files(), load.found()?)
            .filter(|other| other.component.name == plugin.component.name)?;
        let differs = other
            .version
            .as_ref()
            .zip(plugin.version.as_ref())
            .map_or(path::parent(&other.path) != path::parent(&plugin.path), |(a, b)| a != b);
        let observation = Observation::new(
            kind.word(),
            format!("the {} plugin is from another build than the net plugin", kind.word()),
        )
        .at(&other.path);
        let own = Fix::new([Action::prepend(LIBRARY_PATH, &[path::parent(&plugin.path).to_owned()])])
            .moving([&plugin.component.name]);
        let observation = observation
            .line(format!("{other}: {}", how_found(context.mounted, &load.request, &other.path)))
            .line(format!("the net plugin is {plugin}: {}", plugin.path));
        differs.then(|| observation.hint(FixHint::Ready(vec![own])))
    };
    let companions = [PluginKind::Tuner, PluginKind::Gin, PluginKind::Profiler].into_iter().filter_map(mixed);
    companions.chain(left_ahead(context, nccl, plugin)).collect()
}

/// A newer build was put on a search path too, so it was meant to be used.
fn left_ahead(context: &Context, nccl: &Nccl, plugin: &ComponentFile) -> Option<Observation> {
    let request = &nccl.net.selected()?.load.request;
    let files = context.files();
    let is_pinned = context.pins.iter().any(|pin| pin.component == plugin.component.name && plugin.is(&pin.range));
    let is_newer = |other: &&ComponentFile| plugin.version.is_some() && other.version > plugin.version;
    let mut newer = context.mounted.inventory.of(&plugin.component.name).filter(is_newer).peekable();
    newer.peek().filter(|_| !is_pinned && !request.name.contains('/'))?;
    let on_path = context.env().get(LIBRARY_PATH).into_iter().flat_map(|list| list.split(':')).map(str::to_owned);
    let folders = on_path.chain(conf_entries(files).into_iter().map(|entry| entry.folder));
    let rivals: Vec<String> = folders
        .filter_map(|folder| files.doubts.during(|| files.real_path(&path::join(&folder, &request.name))).0)
        .collect();
    let other = newer.find(|other| rivals.contains(&other.path))?;
    let observation =
        Observation::new("net", format!("{plugin} loads ahead of {other}, which is on a search path too"))
            .at(&plugin.path)
            .line(format!("NCCL gets {}", how_found(context.mounted, request, &plugin.path)))
            .lines([installed_in(context.mounted, other)]);
    let first = Fix::new([Action::prepend(LIBRARY_PATH, &[path::parent(&other.path).to_owned()])]);
    Some(observation.hint(FixHint::Ready(vec![Fix { is_unsafe: true, ..first.moving([&plugin.component.name]) }])))
}

pub fn named_and_lost(context: &Context, kind: PluginKind) -> Option<Option<Observation>> {
    let (nccl, library) = context.running()?;
    let setting =
        nccl.settings.setting(kind.variable()).filter(|setting| !setting.value.eq_ignore_ascii_case("none"))?;
    let loads = nccl.open_plugins(kind);
    let Some(failed) = loads
        .iter()
        .find(|load| load.request.decisive().is_some())
        .or(loads.last())
        .filter(|_| !loads.iter().any(Load::is_ok))
    else {
        return Some(None);
    };
    let accepted = library.accepts(kind);
    let has_kind = |load: &Load| {
        load.found().is_some_and(|found| {
            kind.offered_by(&found.elf).iter().any(|abi| accepted.is_empty() || accepted.contains(abi))
        })
    };
    let falls_back = library.falls_back_to_net(kind) && nccl.net.plugin().is_some_and(|plugin| has_kind(&plugin.load));
    let mut observation = Observation::new(
        kind.word(),
        format!("the {} plugin that {} names does not open", kind.word(), kind.variable()),
    );
    observation =
        observation.line(context.quote(kind.variable(), setting)).lines(describe_fault(context.mounted, failed));
    if falls_back {
        observation = observation
            .line(format!("NCCL takes the net plugin's own {} instead", kind.word()))
            .at_most(Severity::Note, true);
    }
    let folders =
        context.mounted.inventory.paths_named(&failed.request.name).iter().map(|file| path::parent(file).to_owned());
    Some(Some(
        observation.hint(FixHint::Ready(
            folders
                .map(|folder| Fix::new([Action::append(LIBRARY_PATH, &[folder])]).moving([&failed.request.name]))
                .collect(),
        )),
    ))
}
