//! Checks on the variables that NCCL and its plugin read.

use schemars::JsonSchema;
use serde::Deserialize;

use super::context::Context;
use super::verdict::Verdict;
use crate::base::pattern::Glob;
use crate::base::text::{UNKNOWN, nearest};
use crate::inventory::ComponentFile;
use crate::launch::{Setting, VARIABLES, is_relevant};
use crate::loader::Names;
use crate::nccl::{Effect, Nccl, NcclSettings, ValueType, is_foreign, known_names, reader_of};
use crate::policy::action::{Action, Fix};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Variables {
    /// No name is a near miss of a real one.
    SpeltRight,
    /// Some release that loads reads each one.
    Read,
    /// None stops the plugin or the process.
    NotFatal,
    /// Each value means what it looks like.
    ReadAsWritten,
    /// No path holds a `$NAME` that nothing will expand.
    Expanded,
}

impl Variables {
    pub fn verdict(self, context: &Context) -> Verdict {
        let each = |check: fn(&Context, &str, &Setting) -> Option<Observation>| -> Vec<Observation> {
            let env = context.env();
            let may_set_more = env.unsure.iter().filter(|unsure| matches!(unsure.names, Names::Starting { .. }));
            context.aside.raise_all(may_set_more.map(|unsure| &unsure.doubt));
            context.each(&context.settings().values, |(name, setting)| {
                let observation = check(context, name, setting)?.line(context.quote(name, setting));
                if env.is_unsure(name) {
                    env.read(name, &context.files().doubts);
                }
                Some(observation)
            })
        };
        Verdict::faults(match self {
            Self::SpeltRight => Some(each(misspelt)),
            Self::Read => Some(each(not_read)),
            Self::NotFatal => context.nccl().map(|nccl| fatal(context, nccl)),
            Self::ReadAsWritten => {
                Some(each(misread_value).into_iter().chain(misread_lines(&context.settings())).collect())
            }
            Self::Expanded => Some(each(unexpanded)),
        })
    }
}

fn is_plain(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether a library in the image holds the name. That covers releases newer than our lists, and frameworks' own
/// variables.
fn is_in_a_binary<'a>(context: &Context<'a>, name: &str) -> bool {
    let installed = context.mounted.inventory.installed.iter().map(|installed| (&installed.path, &installed.elf));
    let in_stack =
        |nccl: &'a Nccl| nccl.net.guess().plugin().map_or(nccl.process.guess(), |plugin| &plugin.load.process);
    let loaded =
        context.nccl_stacks().flat_map(|nccl| &in_stack(nccl).objects).map(|object| (&object.path, &object.elf));
    let found = context.files().doubts.answer(|| {
        let mut searched = installed.chain(loaded).filter_map(|(file, elf)| context.files().searched(file, elf, name));
        searched.any(|elf| elf.markers.iter().any(|marker| marker == name))
    });
    *found.guess() || *found
}

fn misspelt(context: &Context, name: &str, setting: &Setting) -> Option<Observation> {
    let upper = name.to_uppercase();
    let looks_like_ours =
        upper.split('_').take(2).any(|word| strsim::osa_distance(word, "NCCL") <= 1 && word != "RCCL")
            && name.contains('_');
    if !looks_like_ours
        || !is_plain(name)
        || name.len() > 100
        || reader_of(name).is_some()
        || is_foreign(name)
        || is_in_a_binary(context, name)
    {
        return None;
    }
    let (near, edits) = nearest(&upper, known_names())?;
    // A word that was left out or moved is a near miss too, as in NCCL_IFNAME.
    let has_its_words = |known: &&str| {
        let is_as_long = known.split('_').count().checked_sub(upper.split('_').count()).is_some_and(|more| more <= 1);
        is_as_long && upper.split('_').all(|word| known.split('_').any(|its| its == word))
    };
    let reworded =
        || known_names().filter(has_its_words).min_by_key(|known| known.len()).filter(|_| upper.contains("NCCL_"));
    let Some(near) = Some(near).filter(|_| edits <= 1 + usize::from(name.len() > 12)).or_else(reworded) else {
        let observation =
            Observation::new(name, format!("no NCCL library in the image reads {name}")).at_most(Severity::Note, true);
        return (name.starts_with("NCCL_") || name.starts_with("OFI_NCCL_")).then_some(observation);
    };
    let rename = Fix::new([setting.change(name, None), setting.change(near, Some(&setting.value))]);
    Some(
        Observation::new(name, format!("nothing reads {name}; the nearest name is {near}"))
            .hint(FixHint::Ready(vec![rename])),
    )
}

/// Quiet as long as one stack reads it: images hold several releases.
fn not_read(context: &Context, name: &str, _: &Setting) -> Option<Observation> {
    let (component, _, releases) = reader_of(name).filter(|_| !is_foreign(name))?;
    let reads = |copy: &ComponentFile| {
        copy.version.is_none() || copy.is(releases) || copy.elf.markers.iter().any(|marker| marker == name)
    };
    // Then it does not matter which copy loads.
    if context.mounted.inventory.installed.iter().filter(|copy| copy.component.name == component).all(reads)
        && context.nccl_stacks().all(|nccl| {
            nccl.library
                .guess()
                .iter()
                .all(|library| library.installed.component.name != component || reads(&library.installed))
        })
    {
        return None;
    }
    let copies: Vec<ComponentFile> = context.nccl_stacks().flat_map(|nccl| nccl.loaded(component)).collect();
    let first = copies.first().filter(|_| !copies.iter().any(reads))?;
    Some(
        Observation::new(name, format!("{first} does not read {name}"))
            .at(&first.path)
            .line(format!("the releases that read it are {releases}")),
    )
}

fn fatal(context: &Context, nccl: &Nccl) -> Vec<Observation> {
    let observations = nccl.net.fatal_settings().filter_map(|fatal| {
        let name = &fatal.name;
        let setting = nccl.settings.values.get(&fatal.name)?;
        let effect = match fatal.effect {
            Effect::Abort => "kills the process",
            Effect::Init if nccl.net.has_builtin => "does not start, and NCCL goes on without it",
            Effect::Init => "does not start",
        };
        let observation = Observation::new(
            name,
            format!(
                "with {}{name}, {} {effect}",
                if fatal.unparsable { "this value of " } else { "" },
                fatal.refused_by
            ),
        );
        Some(
            observation
                .at(&fatal.refused_by.path)
                .line(context.quote(name, setting))
                .hint(FixHint::Ready(vec![Fix::new([setting.change(name, None)])])),
        )
    });
    observations.collect()
}

fn misread_value(context: &Context, name: &str, setting: &Setting) -> Option<Observation> {
    let value = setting.value.as_str();
    let nccl_type = reader_of(name).filter(|(component, ..)| *component == "nccl").map(|(_, kind, _)| kind);
    let is_fatal = context.nccl().is_some_and(|nccl| nccl.net.guess().fatal_settings().any(|fatal| fatal.name == name));
    if !is_relevant(name) || is_fatal || value.contains(UNKNOWN) || is_foreign(name) {
        return None;
    }
    let bare = value.split(" #").next().unwrap_or(value).trim_ascii();
    let is_integer = nccl_type == Some(ValueType::Integer);
    let unquoted = ['"', '\''].iter().find_map(|&quote| bare.strip_prefix(quote)?.strip_suffix(quote));
    let (how, meant) = match (unquoted, bare.to_lowercase().as_str()) {
        (Some(inner), _) if !(is_integer && inner == "0") => ("the quotes are part of its value", Some(inner)),
        (None, "true" | "yes" | "on" | "enable" | "enabled") if is_integer => ("NCCL reads that word as 0", Some("1")),
        (Some(_), _) | (None, "" | "false" | "no" | "off") if is_integer => return None,
        _ if is_integer && !ValueType::Integer.parses(bare) => {
            ("NCCL reads only the digits that it starts with, or 0", None)
        }
        // `strtoll` passes over blanks and stops at the first other character.
        _ if is_integer || bare == value => return None,
        _ if value.ends_with('\r') => {
            ("the file has Windows line ends, and the carriage return is part of its value", Some(bare))
        }
        _ if setting.line.is_some() || nccl_type.is_some() => {
            ("the blanks or the comment are part of its value", Some(bare))
        }
        _ => return None,
    };
    let fixes = meant.map(|meant| Fix::new([setting.change(name, Some(meant))]));
    Some(Observation::new(name, format!("{name} is misread: {how}")).hint(FixHint::Ready(fixes.into_iter().collect())))
}

/// Lines of NCCL's config files that do not set what they seem to.
fn misread_lines(settings: &NcclSettings) -> Vec<Observation> {
    let mut found = Vec::new();
    for line in &settings.lines {
        let meant = line.name.trim_start_matches('\u{feff}').trim_ascii().trim_start_matches("export ").trim_ascii();
        let drop_it = Action::DropLine { path: line.file.clone(), number: line.number };
        let winner = settings
            .values
            .get(&line.name)
            .and_then(|setting| setting.line.as_ref())
            .filter(|first| first.file == line.file && first.value != line.value);
        let (message, fix) = match winner {
            _ if !is_relevant(meant) => continue,
            _ if meant != line.name => {
                let set = Action::SetLine {
                    path: line.file.clone(),
                    name: meant.to_owned(),
                    value: Some(line.value.trim_ascii().trim_matches(['"', '\'']).to_owned()),
                };
                (format!("{meant} is not set: NCCL takes {:?} for the name", line.name), Fix::new([drop_it, set]))
            }
            Some(first) => (
                format!("{meant} is set twice in {}, and the first value, {:?}, wins", line.file, first.value),
                Fix::new([drop_it]),
            ),
            None if meant.starts_with("LD_") => {
                (format!("{meant} in {} comes too late for the loader", line.file), Fix::new([drop_it]))
            }
            None => continue,
        };
        found.push(
            Observation::new(meant, message)
                .at(&line.file)
                .line(format!("{}={}  ({})", line.name, line.value, line.place()))
                .hint(FixHint::Ready(vec![fix])),
        );
    }
    found
}

/// The first variable that a path refers to.
pub fn unexpanded_name<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    let is_loaders = |word: &str| name.starts_with("LD_") && ["ORIGIN", "LIB", "PLATFORM"].contains(&word);
    let words = value.split('$').skip(1).filter_map(|rest| {
        rest.trim_start_matches(['{', '(']).split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
    });
    words.filter(|_| Glob::any(&VARIABLES.paths, name)).find(|word| !word.is_empty() && !is_loaders(word))
}

fn unexpanded(context: &Context, name: &str, setting: &Setting) -> Option<Observation> {
    let invocation = &context.mounted.scenario.invocation;
    // A pod's own has a rule that knows how Kubernetes expands.
    let is_pods = invocation.is_pod && invocation.env.iter().any(|(own, _)| own == name);
    let word = unexpanded_name(name, &setting.value).filter(|_| !is_pods)?;
    Some(
        Observation::new(name, format!("{name} holds ${word}, which nothing will expand"))
            .at_most(Severity::Note, !is_relevant(name)),
    )
}
