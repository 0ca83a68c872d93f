//! Checks on UCC's transports and its config file.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::launch::Setting;
use crate::nccl::Nccl;
use crate::policy::action::{Action, Fix};
use crate::policy::evidence::describe_fault;
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::transport::{ENABLE_UCC, Exclusion, Ucc, Wish, mpi_uses_ucc, uses_mpi};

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

impl UccCheck {
    pub fn verdict(self, context: &Context) -> Verdict {
        let Some(ucc) = context
            .mounted
            .inventory
            .of("ucc")
            .next()
            .and_then(|_| Ucc::find(context.mounted, &context.stack().start.process, context.env()))
        else {
            return Verdict::NotApplicable;
        };
        let wishes = ucc.wishes();
        Verdict::faults(Some(match self {
            Self::ConfigParses => Vec::from_iter(unparsable(&ucc)),
            _ if ucc.fault.is_some() => return Verdict::NotApplicable,
            Self::TransportsAllowed => wishes.iter().filter_map(|wish| excluded(context, &ucc, wish)).collect(),
            Self::TransportsLoad => wishes.iter().filter_map(|wish| unloadable(context, &ucc, wish)).collect(),
            Self::EnabledInMpi => Vec::from_iter(not_enabled(context, &wishes)),
        }))
    }
}

fn excluded(context: &Context, ucc: &Ucc, wish: &Wish) -> Option<Observation> {
    let transport = &wish.transport;
    let Exclusion { variable: name, list, under_mpi_only: mpi_only, allowing } = ucc.exclusion(wish)?;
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
    let observation = observation
        .line(context.quote(&wish.variable, &wish.setting))
        .line(context.quote(&name, &list))
        .hint(FixHint::Ready(fixes.into()));
    Some(
        list.line
            .iter()
            .fold(observation, |observation, line| observation.at(&line.file))
            .at_most(Severity::Warning, mpi_only && !mpi_uses_ucc(context.mounted, context.env())),
    )
}

fn unloadable(context: &Context, ucc: &Ucc, wish: &Wish) -> Option<Observation> {
    let load = if ucc.load.is_ok() { ucc.open_transport(&wish.transport)? } else { ucc.load.clone() };
    // A framework may have loaded what the module lacks, such as its wheel's NCCL.
    let loads_in = |nccl: &Nccl| {
        Ucc::find(context.mounted, &nccl.process, context.env())
            .and_then(|ucc| ucc.open_transport(&wish.transport))
            .is_some_and(|load| load.is_ok())
    };
    let observation = Observation::new(
        &wish.transport,
        format!("UCC's {} transport is asked for, and its module does not load", wish.transport),
    );
    let observation = observation
        .at(&load.request.name)
        .line(context.quote(&wish.variable, &wish.setting))
        .lines(describe_fault(context.mounted, &load))
        .hint(FixHint::Open(load.request.name.clone()));
    (!load.is_ok()).then(|| {
        observation
            .at_most(Severity::Note, context.nccl_stacks().filter(|nccl| nccl.stack.python.is_some()).any(loads_in))
    })
}

fn not_enabled(context: &Context, wishes: &[Wish]) -> Option<Observation> {
    let has_mpi = uses_mpi(context.mounted, context.env());
    let wish = wishes
        .iter()
        .find(|wish| has_mpi || wish.for_mpi_only)
        .filter(|_| !mpi_uses_ucc(context.mounted, context.env()))?;
    let fix = Fix::new([Action::set(ENABLE_UCC, "1"), Action::set("OMPI_MCA_coll_ucc_priority", "100")]);
    Some(
        Observation::new("ucc", "UCC is tuned, and Open MPI does not use it")
            .line(context.quote(&wish.variable, &wish.setting))
            .line(context.quote_env(ENABLE_UCC))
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
