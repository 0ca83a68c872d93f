//! How a process starts, and the environment that it gets that way.

use std::collections::{BTreeMap, BTreeSet};

use super::route::Route;
use super::set_by::SetBy;
use super::variables::is_relevant;
use crate::base::doubt::{Doubt, Unjudged};
use crate::loader::{Environment, LIBRARY_PATH, conf_entries};
use crate::mount::{Changes, MountedImage};
use crate::target::{DriverPlacement, Starter};

#[derive(Clone, Default)]
pub struct Launch {
    pub route: Route,
    pub env: Environment,
    /// For variables that are not the image's ENV: the flag or the script line that set them.
    pub sources: BTreeMap<String, SetBy>,
    /// The variables that whoever starts the container sets, and neither the image's ENV nor one of its scripts.
    pub given: BTreeSet<String>,
    /// Script lines whose outcome cannot be decided, and which this launch takes one way.
    pub guesses: Vec<Doubt>,
    /// What the scripts do that bears on no variable, and that imglint cannot follow.
    pub unjudged: Vec<Unjudged>,
    pub changes: Option<Changes>,
}

impl Launch {
    /// Before any script has run.
    pub fn direct(mounted: &MountedImage) -> Self {
        Self::over(mounted, &mounted.view.config.env)
    }

    /// The same with another image's ENV.
    pub(super) fn over(mounted: &MountedImage, image_env: &[(String, String)]) -> Self {
        let invocation = &mounted.scenario.invocation;
        let mut env: Environment = image_env.iter().chain(&invocation.env).cloned().collect();
        env.unsure.clone_from(&invocation.unsure);
        env.entry("HOME".into()).or_insert_with(|| mounted.files().user.home.clone().unwrap_or_else(|| "/".into()));
        if let DriverPlacement::OnPath(folder) = &mounted.scenario.place.runtime.driver {
            let list = library_path_with(mounted, &env, folder);
            env.insert(LIBRARY_PATH.into(), list);
        }
        let of_process =
            image_env.iter().filter(|_| invocation.running.is_some()).map(|(name, _)| (name, SetBy::Process));
        let of_user =
            invocation.env.iter().map(|(name, _)| (name, if invocation.is_pod { SetBy::Pod } else { SetBy::User }));
        let sources: BTreeMap<String, SetBy> =
            of_process.chain(of_user).map(|(name, source)| (name.clone(), source)).collect();
        Self { env, given: sources.keys().cloned().collect(), sources, ..Self::default() }
    }

    pub fn relevant(&self) -> impl Iterator<Item = (&String, &String)> {
        self.env.iter().filter(|(name, _)| is_relevant(name))
    }

    /// Whether a stack would come out the same under both.
    pub fn is_like(&self, other: &Self) -> bool {
        let changes = |launch: &Self| {
            launch
                .changes
                .as_ref()
                .map(|it| (it.files.user.clone(), it.bearing.clone(), it.files.working_folder.clone()))
        };
        let is_doubted = |launch: &Self| {
            launch.env.unsure.iter().filter(|it| it.may_cover(is_relevant)).cloned().collect::<Vec<_>>()
        };
        self.relevant().eq(other.relevant())
            && self.env.get("HOME") == other.env.get("HOME")
            && is_doubted(self) == is_doubted(other)
            && changes(self) == changes(other)
    }

    /// Where a variable's value came from.
    pub fn source(&self, name: &str) -> String {
        self.sources.get(name).map_or_else(|| "ENV".to_owned(), SetBy::to_string)
    }
}

/// Apptainer's `action_script.sh`, from 1.5 on: the image's own folders come before the driver's, even if only
/// `ld.so.conf` names them.
fn library_path_with(mounted: &MountedImage, env: &Environment, driver_folder: &str) -> String {
    let value = |name: &str| env.get(name).filter(|value| !value.is_empty()).cloned();
    let is_apptainer = mounted.scenario.place.runtime.starter == Starter::Apptainer;
    let of_ldconfig = || {
        let libc = Some(mounted.loader.libc(None))
            .filter(|libc| is_apptainer && libc.glibc.is_some() && libc.loader.is_some())?;
        let listed =
            conf_entries(mounted.files()).into_iter().map(|entry| entry.folder).chain(libc.default_folders.clone());
        Some(listed.filter(|folder| mounted.files().is_folder(folder)).collect::<Vec<_>>().join(":"))
            .filter(|list| !list.is_empty())
    };
    let around = |name: &str| value(name).filter(|_| is_apptainer);
    let parts = [
        around("PREPEND_LD_LIBRARY_PATH"),
        value(LIBRARY_PATH).or_else(of_ldconfig),
        Some(driver_folder.to_owned()),
        around("APPEND_LD_LIBRARY_PATH"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(":")
}
