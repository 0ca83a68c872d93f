//! Putting search traces and load faults into a few lines.

use serde::{Deserialize, Serialize};

use crate::base::path;
use crate::base::text::listed;
use crate::inventory::ComponentFile;
use crate::loader::{Fault, Load, Object, Search, Step, Tried, Via};
use crate::mount::MountedImage;

/// One line in support of a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// Set on the rows of a search trace, where it names the loader's mechanism.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The fact.
    pub text: String,
}

impl Evidence {
    pub(crate) fn line(text: impl Into<String>) -> Self {
        Self { label: None, text: text.into() }
    }

    pub(crate) fn row(label: impl Into<String>, text: impl Into<String>) -> Self {
        Self { label: Some(label.into()), text: text.into() }
    }
}

/// A row for each mechanism. The fixed lists are left out where they only found nothing.
pub fn trace(request: &Search) -> Vec<Evidence> {
    let mut rows = Vec::new();
    for steps in request.steps.chunk_by(|a, b| a.via == b.via) {
        let via = &steps[0].via;
        let notable: Vec<String> = steps
            .iter()
            .filter(|step| step.result != Tried::Absent)
            .map(|step| format!("{} ({})", step.path, step.result))
            .collect();
        let folder = |step: &Step| {
            if step.path.starts_with('/') {
                path::clean(path::parent(&step.path))
            } else {
                path::parent(&step.path).to_owned()
            }
        };
        let text = match via {
            _ if !notable.is_empty() => listed(notable, 2),
            Via::Cache if steps[0].path.is_empty() => "no entry".to_owned(),
            Via::Cache | Via::Path => format!("{} (absent)", steps[0].path),
            Via::LibraryPath => listed(steps.iter().map(folder), 4),
            Via::Rpath(_) | Via::Runpath(_) => listed(steps.iter().map(folder), 1),
            _ => continue,
        };
        rows.push(Evidence::row(via.to_string(), text));
    }
    rows
}

/// `/opt/x/libfoo.so, through LD_LIBRARY_PATH  (layer 5: RUN …)`
pub fn how_found(mounted: &MountedImage, request: &Search, real_path: &str) -> String {
    let via = request.decisive().map(|step| match step.via {
        Via::Path | Via::AlreadyLoaded | Via::Host => format!(", {}", step.via),
        _ => format!(", through {}", step.via),
    });
    mounted.files().noting_origin(&format!("{real_path}{}", via.unwrap_or_default()), real_path)
}

pub fn installed_in(mounted: &MountedImage, installed: &ComponentFile) -> Evidence {
    let line = mounted.files().noting_origin(path::parent(&installed.path), &installed.path);
    Evidence::line(format!(
        "{installed} is {} {line}",
        if installed.is_from_host() { "expected in" } else { "installed in" }
    ))
}

/// Why a load fails, and where the image has a copy that the loader did not take.
pub fn describe_fault(mounted: &MountedImage, load: &Load) -> Vec<Evidence> {
    let Some(fault) = load.faults.first() else { return Vec::new() };
    let other_copies = |name: &str, taken: Option<String>| -> Vec<Evidence> {
        let others = mounted
            .inventory
            .paths_named(name)
            .iter()
            .filter(|other| mounted.files().real_path(other).is_some_and(|real| Some(real) != taken));
        others
            .take(2)
            .map(|other| Evidence::line(format!("the image also has {}", mounted.files().with_origin(other))))
            .collect()
    };
    let how = |object: &Object| {
        Evidence::line(format!("{} is {}", object.request.name, how_found(mounted, &object.request, &object.path)))
    };
    let mut lines = vec![Evidence::line(fault.to_string())];
    match fault {
        Fault::Unloadable(request) => {
            lines.extend(trace(request));
            lines.extend(other_copies(
                &request.name,
                request.decisive().and_then(|step| mounted.files().real_path(&step.path)),
            ));
        }
        Fault::Version { provider, needed_as, .. } => {
            lines.extend(load.process.objects.iter().find(|object| object.path == *provider).map(|object| how(object)));
            lines.extend(other_copies(needed_as, Some(provider.clone())));
        }
        Fault::Symbols { .. } => {}
    }
    // The dependency that is in need may itself be the wrong copy.
    if let Some(dependency) = load.dependency_in_need(fault) {
        let rivals = other_copies(&dependency.request.name, Some(dependency.path.clone()));
        lines.extend((!rivals.is_empty()).then(|| how(dependency)).into_iter().chain(rivals));
    }
    lines
}
