//! Checks on UCC's transports and its config file.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::base::path;
use crate::launch::Setting;
use crate::nccl::Stack;
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::describe_fault;
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::transport::{MPI_PREFIX, Ucc, list_allows, tune_wants};

const ENABLE: &str = "OMPI_MCA_coll_ucc_enable";
/// The first is the list that counts. It inherits from the second.
const LISTS: [&str; 2] = ["UCC_CL_BASIC_TLS", "UCC_TLS"];

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UccCheck {
    /// The transport list allows each transport that is tuned or asked for.
    TransportsAllowed,
    /// Each such transport's module loads.
    TransportsLoad,
    /// Open MPI uses UCC, if UCC is tuned for it.
    EnabledInMpi,
    /// UCC can parse its config file.
    ConfigParses,
}

/// A transport that a setting asks for.
struct Wish {
    transport: String,
    /// The setting, quoted.
    evidence: String,
    for_mpi_only: bool,
}

impl UccCheck {
    pub fn verdict(self, context: &Context) -> Verdict {
        let Some(ucc) = context
            .mounted
            .inventory
            .of("ucc")
            .next()
            .and_then(|_| Ucc::find(context.mounted, &context.plain_process(), context.env()))
        else {
            return Verdict::NotApplicable;
        };
        let wishes = wishes(context, &ucc);
        Verdict::faults(Some(match self {
            Self::ConfigParses => Vec::from_iter(unparsable(&ucc)),
            _ if ucc.fault.is_some() => return Verdict::NotApplicable,
            Self::TransportsAllowed => wishes.iter().filter_map(|wish| excluded(context, &ucc, wish)).collect(),
            Self::TransportsLoad => wishes.iter().filter_map(|wish| unloadable(context, &ucc, wish)).collect(),
            Self::EnabledInMpi => Vec::from_iter(not_enabled(context, &wishes)),
        }))
    }
}

fn wishes(context: &Context, ucc: &Ucc) -> Vec<Wish> {
    let mut wishes: Vec<Wish> = Vec::new();
    for name in ucc.names() {
        let bare = name.trim_start_matches(MPI_PREFIX);
        let Some((_, setting)) = ucc.setting(name, "") else { continue };
        let tuned = bare
            .strip_prefix("UCC_TL_")
            .and_then(|rest| rest.strip_suffix("_TUNE"))
            .filter(|_| tune_wants(&setting.value));
        let is_list = LISTS.contains(&bare) && setting.value != "all" && !setting.value.starts_with('^');
        for transport in tuned
            .map(str::to_lowercase)
            .into_iter()
            .chain(setting.value.split(',').filter(|item| is_list && !item.is_empty()).map(str::to_owned))
        {
            if wishes.iter().all(|known| known.transport != transport) {
                wishes.push(Wish { transport, evidence: context.quote(name, &setting), for_mpi_only: bare != name });
            }
        }
    }
    wishes
}

fn is_enabled_in_mpi(context: &Context) -> bool {
    let is_on = |value: &str| ["1", "true", "yes"].contains(&value.trim());
    let prefixes =
        context.mounted.inventory.of("openmpi").map(|mpi| path::join(path::parent(path::parent(&mpi.path)), "etc"));
    let mut files = prefixes
        .chain(["/etc/openmpi".to_owned()])
        .filter_map(|folder| context.files().text(&path::join(&folder, "openmpi-mca-params.conf")));
    let in_file = |text: String| {
        text.lines()
            .filter_map(|line| line.split_once('='))
            .any(|(name, value)| name.trim() == "coll_ucc_enable" && is_on(value))
    };
    context.env().read(ENABLE, &context.files().doubts).map_or_else(|| files.any(in_file), is_on)
}

fn excluded(context: &Context, ucc: &Ucc, wish: &Wish) -> Option<Observation> {
    let transport = &wish.transport;
    let excluding = |prefix: &str| {
        LISTS.iter().find_map(|list| ucc.setting(list, prefix)).filter(|(_, list)| !list_allows(&list.value, transport))
    };
    let for_all = excluding("").filter(|_| !wish.for_mpi_only);
    let mpi_only = for_all.is_none();
    let (name, list) = excluding(MPI_PREFIX).or(for_all)?;
    let allowing = match list
        .value
        .strip_prefix('^')
        .map(|names| names.split(',').filter(|name| name != transport).collect::<Vec<_>>())
    {
        Some(rest) if rest.is_empty() => "all".to_owned(),
        Some(rest) => format!("^{}", rest.join(",")),
        None => format!("{},{transport}", list.value),
    };
    // The file comes first: mpirun starts remote ranks over ssh, which drops ENV.
    let fixes =
        [list.change(&name, Some(&allowing)), Setting { line: None, ..list.clone() }.change(&name, Some(&allowing))]
            .map(|action| Fix::new([action]));
    let observation = Observation::new(
        transport,
        format!(
            "UCC's {transport} transport is asked for, and excluded{}",
            if mpi_only { " under Open MPI" } else { "" }
        ),
    );
    let observation =
        observation.line(wish.evidence.clone()).line(context.quote(&name, &list)).hint(FixHint::Ready(fixes.into()));
    Some(
        list.line
            .iter()
            .fold(observation, |observation, line| observation.at(&line.file))
            .at_most(Severity::Warning, mpi_only && !is_enabled_in_mpi(context)),
    )
}

fn unloadable(context: &Context, ucc: &Ucc, wish: &Wish) -> Option<Observation> {
    let load = if ucc.load.is_ok() { ucc.open_transport(&wish.transport)? } else { ucc.load.clone() };
    // A framework may have loaded what the module lacks, such as its wheel's NCCL.
    let loads_in = |stack: &Stack| {
        Ucc::find(context.mounted, &stack.process, context.env())
            .and_then(|ucc| ucc.open_transport(&wish.transport))
            .is_some_and(|load| load.is_ok())
    };
    let observation = Observation::new(
        &wish.transport,
        format!("UCC's {} transport is asked for, and its module does not load", wish.transport),
    );
    let observation = observation
        .at(&load.request.name)
        .line(wish.evidence.clone())
        .lines(describe_fault(context.mounted, &load))
        .hint(FixHint::Open(load.request.name.clone()));
    (!load.is_ok()).then(|| {
        observation.at_most(Severity::Note, context.stacks.iter().filter(|stack| stack.python.is_some()).any(loads_in))
    })
}

fn not_enabled(context: &Context, wishes: &[Wish]) -> Option<Observation> {
    let uses_mpi = context.mounted.inventory.of("openmpi").next().is_some()
        || context.env().keys().any(|name| name.starts_with(MPI_PREFIX));
    let wish = wishes.iter().find(|wish| uses_mpi || wish.for_mpi_only).filter(|_| !is_enabled_in_mpi(context))?;
    let fix = Fix::new([Action::set(ENABLE, "1"), Action::set("OMPI_MCA_coll_ucc_priority", "100")]);
    Some(
        Observation::new("ucc", "UCC is tuned, and Open MPI does not use it")
            .line(wish.evidence.clone())
            .line(context.quote_env(ENABLE))
            .hint(FixHint::Ready(vec![fix])),
    )
}

fn unparsable(ucc: &Ucc) -> Option<Observation> {
    let (line, why) = ucc.fault.as_ref()?;
    // A setting is written again, once. Of two lines for one name, the later is the one that somebody added on purpose.
    let action = match line.name.contains("UCC_") && !line.value.is_empty() {
        true => Action::SetLine { path: line.file.clone(), name: line.name.clone(), value: Some(line.value.clone()) },
        false => Action::DropLine { path: line.file.clone(), number: line.number },
    };
    let observation =
        Observation::new("ucc.conf", format!("UCC will not start: it cannot parse {}", line.file)).at(&line.file);
    Some(
        observation
            .line(format!("{}: {} {why}", line.place(), line.name))
            .hint(FixHint::Ready(vec![Fix::new([action])])),
    )
}
