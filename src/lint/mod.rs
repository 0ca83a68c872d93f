//! Runs the flow for one image: source, index, tree, stacks, findings.

mod findings;
mod judge;
mod options;
mod table;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

pub use judge::Judgement;
pub use options::{CacheOptions, LintOptions, PolicyOptions};
pub use table::Column;

use crate::base::path::clean;
use crate::base::progress::Progress;
use crate::image::{Image, PlatformChoice};
use crate::index::Indexer;
use crate::loader::Bindings;
use crate::policy::{ConfigFile, FailOn, Policy, Waivers};
use crate::registry::Settings;
use crate::rootfs::{Files, Merged, User};
use crate::source::{Request, Source};
use crate::stack::{Ground, Start};
use crate::target::{Machine, Place};

/// A script may source a script, and each may cost a pass over a layer.
const READ_ROUNDS: usize = 12;

/// The rules and places of a run.
pub struct Rules {
    pub policy: Policy,
    pub waivers: Waivers,
    pub places: Vec<Place>,
    pub fail_on: FailOn,
    pub fail_on_unknown: bool,
}

impl Rules {
    /// A target may be a file, which then stands for the targets that it defines.
    pub fn load(options: &PolicyOptions, targets: &[String]) -> Result<Self> {
        let path = options
            .config
            .clone()
            .or_else(|| ConfigFile::find(&std::env::current_dir().ok()?).filter(|_| !options.no_config));
        let mut config = path.as_deref().map(ConfigFile::read).transpose()?.unwrap_or_default();
        let from_config = targets.is_empty();
        let lists: Vec<String> = if from_config {
            config.targets.iter().map(|list| list.get_ref().clone()).collect()
        } else {
            targets.to_vec()
        };
        let names = |list: &str| -> Vec<String> {
            list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
        };
        let files: Vec<String> = lists
            .iter()
            .flat_map(|list| names(list))
            .filter(|name| name.ends_with(".toml") || name.contains('/'))
            .collect();
        let target_paths =
            files.iter().map(|file| if from_config { config.resolve(Path::new(file)) } else { PathBuf::from(file) });
        let (mut policy, defined) = Policy::load(
            &target_paths.chain(config.rule_paths()).chain(options.rules.iter().cloned()).collect::<Vec<_>>(),
        )?;
        let waivers = config.apply(&mut policy)?;
        let place = |list: &String| {
            let mut expanded = Vec::new();
            for name in names(list) {
                let in_file = files.iter().position(|file| *file == name).map(|at| defined[at].clone());
                ensure!(in_file.as_ref().is_none_or(|targets| !targets.is_empty()), "{name} defines no [[target]]");
                expanded.extend(in_file.unwrap_or_else(|| vec![name]));
            }
            policy.targets.place(&expanded)
        };
        let located = |(at, list)| {
            place(list).map_err(|error| {
                if from_config { config.error(&config.targets[at], &format!("{error:#}")) } else { error }
            })
        };
        let mut places: Vec<Place> = lists.iter().enumerate().map(located).collect::<Result<_>>()?;
        if places.is_empty() {
            places.push(policy.targets.place(&[])?);
        }
        Ok(Self {
            policy,
            waivers,
            places,
            fail_on: config.fail_on.unwrap_or_default(),
            fail_on_unknown: config.fail_on_unknown,
        })
    }
}

pub struct Linter {
    pub rules: Rules,
    pub settings: Settings,
    /// The user's own launch, on top of the image's ENV.
    pub env: Vec<(String, String)>,
    /// `None` judges both starts alike.
    pub start: Option<Start>,
    user: Option<String>,
    mounts: Vec<(PathBuf, String)>,
    platform: PlatformChoice,
    indexer: Indexer,
}

/// An image as it is judged, which may have a patch on top.
#[derive(Clone)]
pub struct Subject<'a> {
    pub image: &'a Image,
    pub ground: Ground,
    pub env: Vec<(String, String)>,
    pub hidden_symlinks: &'a [String],
}

impl Linter {
    pub fn new(options: &LintOptions, progress: Progress) -> Result<Self> {
        let mut rules = Rules::load(&options.policy, &options.targets)?;
        rules.policy.pin(options.pins.clone())?;
        rules.fail_on = options.fail_on.unwrap_or(rules.fail_on);
        rules.fail_on_unknown |= options.fail_on_unknown;
        Ok(Self {
            rules,
            settings: options.registry_settings(&progress),
            env: options.launch_env(&progress)?,
            start: options.launch,
            user: options.user.clone(),
            mounts: options.launch_mounts()?,
            platform: options.platform.clone().unwrap_or_default(),
            indexer: Indexer::new(options.cache.open(), progress),
        })
    }

    pub fn open(&self, name: &str) -> Result<Source> {
        self.indexer.forget();
        let passing =
            |claimed: Option<&_>, reader: &mut (dyn std::io::Read + Send)| self.indexer.passing(claimed, reader);
        Source::open(
            name,
            &Request {
                platform: &self.platform,
                supported: |platform| Machine::of(platform).is_some(),
                settings: &self.settings,
                passing: &passing,
            },
        )
    }

    /// Runs `work` on the image's tree. If that asks for content which the indexes lack, the layers are read for all of
    /// it at once, and `work` runs again.
    pub fn examine<T>(&self, source: &Source, image: &Image, work: impl Fn(&Subject) -> Result<T>) -> Result<T> {
        let blobs: Vec<_> = image.layers.iter().map(|layer| &layer.blob).collect();
        let (machine, bindings) =
            (Machine::of(&image.platform).context("its platform cannot be judged")?, Rc::<Bindings>::default());
        let mut rounds = 0;
        loop {
            let indexes = self.indexer.index_all(&*source.store, &blobs)?;
            let tree = Arc::new(Merged::new(indexes, image.layers.iter().map(|layer| layer.step.clone()).collect()));
            let result = self.files(&tree, image).and_then(|files| {
                let ground = Ground { files, machine, mounts: self.mounts.clone(), bindings: Rc::clone(&bindings) };
                work(&Subject { image, ground, env: image.config.env.clone(), hidden_symlinks: &tree.hidden_symlinks })
            });
            let misses = tree.take_misses();
            rounds += 1;
            if misses.is_empty() || rounds > READ_ROUNDS {
                return result;
            }
            self.indexer
                .deepen(&*source.store, misses.into_iter().map(|(layer, wanted)| (blobs[layer], wanted)).collect())?;
        }
    }

    fn files(&self, tree: &Arc<Merged>, image: &Image) -> Result<Files> {
        let mut files = Files::new(Arc::clone(tree) as _);
        files.user = match &self.user {
            Some(user) => User::resolve(user, &files).ok_or_else(|| {
                anyhow!("it has no user or group {user:?}\n  help: give --user as numbers, such as 1000:1000")
            })?,
            // The runtime will refuse such a name unless the launch gives another.
            None => User::resolve(&image.config.user, &files).unwrap_or_else(User::stranger),
        };
        files.working_folder = clean(&image.config.working_dir);
        Ok(files)
    }
}
