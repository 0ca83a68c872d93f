//! The place that an image is judged for, with what the image and its form imply.

use crate::lint::Linter;
use crate::mount::Subject;
use crate::target::Place;

impl Linter {
    /// The place with what the input implies, and why it has a fabric that nobody named.
    pub(super) fn implied_place(&self, subject: &Subject, named: &Place) -> (Place, Option<String>) {
        let targets = &self.rules.policy.targets;
        let implied = &subject.implied;
        let fabric = implied.node.as_ref().filter(|_| named.fabric.is_none()).and_then(|node| node.fabric_target());
        let runtime = implied.runtime.filter(|_| !named.runtime_is_named);
        let names: Vec<String> = fabric
            .into_iter()
            .chain(named.names.iter().map(String::as_str))
            .chain(runtime)
            .map(str::to_owned)
            .collect();
        let reason =
            fabric.map(|fabric| format!("judged for {fabric}, since no fabric was named and this node has such a NIC"));
        let place = targets.place(&names).ok().filter(|_| names != named.names);
        (self.as_found(subject, place.unwrap_or_else(|| named.clone())), reason)
    }

    /// On a running system the runtime and the node have done their part, so none of it is supposed.
    pub(super) fn as_found(&self, subject: &Subject, place: Place) -> Place {
        let (Some(node), Ok(running)) = (&subject.implied.node, self.rules.policy.targets.place(&["running".into()]))
        else {
            return place;
        };
        let driver_version =
            place.driver_version.or_else(|| node.driver.as_ref().ok().map(|driver| driver.version.clone()));
        Place { runtime: running.runtime, mounts: Vec::new(), libraries: Vec::new(), driver_version, ..place }
    }
}
