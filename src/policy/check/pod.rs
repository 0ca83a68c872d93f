//! Checks on a container's own spec.

use schemars::JsonSchema;
use serde::Deserialize;

use super::variables::unexpanded_name;
use super::verdict::Verdict;
use crate::base::pattern::Glob;
use crate::base::text::shortened;
use crate::launch::is_relevant;
use crate::loader::Environment;
use crate::policy::action::{Action, Fix};
use crate::policy::hint::FixHint;
use crate::policy::observation::Observation;
use crate::policy::severity::Severity;
use crate::target::{Destination, Span};
use crate::workload::Container;

/// Baselines know the finding by this.
const EFA_SUBJECT: &str = "vpc.amazonaws.com/efa";

pub struct PodContext<'a> {
    pub container: &'a Container,
    pub destination: &'a Destination,
    /// Its architecture and ENV, if the image could be read.
    pub image: Option<(&'a str, &'a Environment)>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Pod {
    /// No path that the pod sets holds a reference which nothing will expand.
    VariablesExpanded,
    Privileged,
    /// A container with GPUs has, or may have, the device of its node's fabric. Lacking it is a note unless its job
    /// spans nodes.
    FabricDevice,
    /// Its job runs on more than one node.
    SpansNodes,
}

impl Pod {
    pub fn verdict(self, context: &PodContext) -> Verdict {
        let Container { placement, invocation, .. } = context.container;
        match self {
            Self::Privileged => Verdict::holds(placement.is_privileged, Observation::default()),
            Self::SpansNodes => Verdict::holds(placement.span == Span::Many, Observation::default()),
            Self::FabricDevice => context.fabric_device(),
            Self::VariablesExpanded => {
                Verdict::all(invocation.env.iter().filter_map(|(name, value)| context.unexpanded(name, value)))
            }
        }
    }
}

impl PodContext<'_> {
    fn fabric_device(&self) -> Verdict {
        let placement = &self.container.placement;
        let runs_job = placement.has_gpus && !self.container.is_helper;
        let Some(fabric) = self.destination.node.fabric.as_ref().filter(|_| runs_job) else {
            return Verdict::NotApplicable;
        };
        if !self.destination.lacks_device {
            return Verdict::Pass(Vec::new());
        }
        let stays = placement.span != Span::Many;
        let span = if stays { "nothing shows that its job spans nodes" } else { "its job spans nodes" };
        let subject = if fabric.name == "efa" { EFA_SUBJECT } else { &fabric.name };
        let observation =
            Observation::fact(subject, format!("it shows no {} device, and is not privileged", fabric.title));
        Verdict::Fail(vec![observation.line(span).at_most(Severity::Note, stays)])
    }

    pub fn asks_for(&self, glob: &Glob) -> Verdict {
        let found = self.container.resources.iter().find(|name| glob.matches(name));
        let fact = found.map_or_else(|| format!("it does not ask for {glob}"), |name| format!("it asks for {name}"));
        Verdict::holds(found.is_some(), Observation::fact(glob.as_str(), fact))
    }

    fn unexpanded(&self, name: &str, value: &str) -> Option<Verdict> {
        let word = unexpanded_name(name, value)?;
        let invocation = &self.container.invocation;
        let has_parentheses = value.contains(&format!("$({word})"));
        let message = if has_parentheses {
            format!("{name} holds $({word}), which Kubernetes does not expand from the image")
        } else {
            format!("{name} holds ${word}, which Kubernetes never expands")
        };
        let mut observation = Observation::new(name, message)
            .line(format!("{name}={}", shortened(value, 160)))
            .at_most(Severity::Note, !is_relevant(name));
        if let Some((_, image_env)) = self.image {
            let lost = image_env.get(word).map(|lost| format!("the image's {word} is {}", shortened(lost, 160)));
            let others = invocation.env.iter().filter(|(other, _)| other != name).cloned();
            let meant = as_meant(name, value, &image_env.clone().into_iter().chain(others).collect());
            let hint = FixHint::Ready(meant.map(|meant| Fix::new([Action::set(name, &meant)])).into_iter().collect());
            observation = observation.line(lost.unwrap_or_else(|| format!("the image does not set {word}"))).hint(hint);
        }
        Some(match invocation.unsure.iter().find(|unsure| has_parentheses && unsure.covers(word)) {
            Some(unsure) => Verdict::Unknown(observation.line(format!("not known: {}", unsure.doubt.why))),
            None => Verdict::Fail(vec![observation]),
        })
    }
}

/// The value that a shell would have made of it. An empty entry is dropped, since it would search the working folder.
pub fn as_meant(name: &str, value: &str, env: &Environment) -> Option<String> {
    let mut meant = value.to_owned();
    for _ in 0..8 {
        let Some(word) = unexpanded_name(name, &meant).map(str::to_owned) else {
            return Some(meant.split(':').filter(|entry| !entry.is_empty()).collect::<Vec<_>>().join(":"));
        };
        let spelling = [format!("$({word})"), format!("${{{word}}}"), format!("${word}")]
            .into_iter()
            .find(|it| meant.contains(it))?;
        meant = meant.replacen(&spelling, env.get(&word).map_or("", String::as_str), 1);
    }
    None
}
