//! Judging a container as its pod will start it.

use std::sync::Arc;

use super::assessment::Assessment;
use crate::base::path;
use crate::image::{Config, Platform, PlatformChoice};
use crate::mount::{Invocation, Mount};
use crate::policy::{Case, Evidence, Finding, PodContext, Policy, Rules, Severity};
use crate::target::{Destination, Placement};
use crate::workload::Container;

/// A container with the run's settings on top.
#[derive(Clone)]
pub struct Scheduled {
    pub container: Container,
    pub destinations: Vec<Destination>,
    pub platform: PlatformChoice,
}

impl Scheduled {
    /// `options` and `platform` are the run's.
    pub fn new(mut container: Container, rules: &Rules, options: &Invocation, platform: &PlatformChoice) -> Self {
        let targets = &rules.policy.targets;
        container.placement.variables.extend(options.env.iter().map(|(name, value)| Placement::setting(name, value)));
        let mut destinations = targets.destinations(&container.placement, &rules.places);
        let architecture = targets.architecture_for(&container.placement, &destinations);
        for destination in destinations.iter_mut().filter(|_| architecture.is_some()) {
            destination.place.architecture.clone_from(&architecture);
        }
        let mut own = container.invocation;
        // A target knows what the node has there.
        let is_known = |at: &String| {
            let has_it = |it: &Destination| it.place.mounts.iter().any(|mount| path::is_within(at, mount));
            container.placement.host_mounts.contains_key(at) && destinations.iter().all(has_it)
        };
        own.mounts.retain(|(at, mount)| !(matches!(mount, Mount::Unknown(_)) && is_known(at)));
        if let Some(launcher) = own.ranks.as_mut().and_then(|ranks| ranks.launcher.as_mut()) {
            let has_options = !options.env.is_empty() || !options.mounts.is_empty();
            if has_options {
                launcher.invocation = Arc::new(with_options((*launcher.invocation).clone(), options));
            }
        }
        container.invocation = with_options(own, options);
        let platform = architecture.map_or_else(
            || platform.preferring(destinations.iter().map(|it| it.place.architecture.as_deref())),
            |it| PlatformChoice::One(Platform::new("linux", &it, None)),
        );
        Self { container, destinations, platform }
    }

    /// By the rules whose subject is `pod`. Those need no image.
    pub fn findings(&self, policy: &Policy, destination: &Destination, image: Option<&Config>) -> Vec<Finding> {
        let container = &self.container;
        let image_env = image.iter().flat_map(|image| image.env.clone()).collect();
        let context = PodContext {
            container,
            destination,
            image: image.map(|image| (image.platform.architecture.as_str(), &image_env)),
        };
        policy.findings(Case::Pod(&context))
    }
}

fn with_options(mut own: Invocation, options: &Invocation) -> Invocation {
    let is_given = |at: &String| options.mounts.iter().any(|(given, _)| given == at);
    own.mounts.retain(|(at, mount)| !(matches!(mount, Mount::Unknown(_)) && is_given(at)));
    for (name, _) in &options.env {
        own.env.retain(|(set, _)| set != name);
        own.unsure.iter_mut().for_each(|unsure| unsure.settle(name));
    }
    Invocation {
        env: [own.env, options.env.clone()].concat(),
        mounts: [own.mounts, options.mounts.clone()].concat(),
        user: options.user.clone().or(own.user),
        command: own.command.filter(|_| options.start.is_none()),
        start: options.start,
        is_read_only: own.is_read_only || options.is_read_only,
        ..own
    }
}

impl Assessment {
    /// For a container that asks for no GPU in a pod whose others do.
    pub fn lower_to_notes(&mut self) {
        self.unjudged.clear();
        for finding in self.findings.iter_mut().filter(|finding| finding.severity > Severity::Note || finding.unknown) {
            finding.severity = Severity::Note;
            finding.unknown = false;
            finding.evidence.push(Evidence::line("only a note, since this container asks for no GPU and others do"));
        }
    }
}
