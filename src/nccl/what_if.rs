//! What changes when the same stack starts with another cache, as another user, over ssh, or after another import.

use std::rc::Rc;

use super::root::{nccl_wheel, open_root};
use super::state::Nccl;
use super::variables::is_foreign;
use crate::base::path;
use crate::base::pattern::Glob;
use crate::inventory::{DATA, Preload};
use crate::launch::Launch;
use crate::loader::{Environment, Fault, Load, Mode, Process, Search, Via};
use crate::mount::MountedImage;
use crate::python::OrderConflict;
use crate::rootfs::{Miss, User};
use crate::stack::Stack;
use crate::target::PLATFORMS;

/// A library whose name gives another file under another cache.
pub struct CacheDifference {
    pub name: String,
    pub here: Option<String>,
    pub there: Option<String>,
}

/// The first that one of `here` meets, where `other` is the image with the other cache. The driver is left out, since
/// it has checks of its own.
pub fn cache_difference(
    here: &[&Nccl],
    mounted: &MountedImage,
    other: &Rc<MountedImage>,
    env: &Environment,
) -> Option<CacheDifference> {
    if mounted.loader.cache.entries == other.loader.cache.entries && other.loader.cache_doubts.is_empty() {
        return None;
    }
    let there: Vec<Nccl> = Stack::all(other, env).iter().filter_map(Nccl::of).collect();
    let there: Vec<&Nccl> = there.iter().collect();
    let found = |mounted: &MountedImage, name: &str| {
        Process::start(&mounted.loader, None, &Environment::default()).process.locate(name)
    };
    let loaded = |all: &[&Nccl], stack: &str, name: &str| {
        let nccl = all.iter().find(|nccl| nccl.stack.name == stack)?;
        Some(nccl.searched().find(|object| object.request.name == name)?.path.clone())
    };
    let searches = here
        .iter()
        .chain(&there)
        .flat_map(|nccl| nccl.searched().map(move |object| (&nccl.stack.name, &object.request)));
    let mut by_cache = searches.filter(|(_, search)| {
        search.decisive().is_some_and(|step| step.via == Via::Cache)
            && !Glob::any(&PLATFORMS.driver.names, &search.name)
    });
    by_cache.find_map(|(stack, search)| {
        let name = &search.name;
        let difference =
            CacheDifference { name: name.clone(), here: loaded(here, stack, name), there: loaded(&there, stack, name) };
        (difference.here != difference.there && found(mounted, name) != found(other, name)).then_some(difference)
    })
}

/// A file that the loader opens, and the path on the way to it that is closed.
pub struct Denial {
    pub file: String,
    pub closed: String,
    /// NCCL's version and its outcome are the same without the file.
    pub is_harmless: bool,
}

impl Nccl {
    /// For a stack that root runs: what another user could not load.
    pub fn denied_to_others(&self) -> Option<Denial> {
        let stranger = self.stack.files().with_user(User::stranger());
        self.objects().find_map(|object| match stranger.open(&object.opened) {
            Err(Miss::Denied(closed)) => Some(Denial { file: object.opened.clone(), closed, is_harmless: true }),
            _ => None,
        })
    }

    /// What its user cannot load. A closed folder on a search path does no harm if root finds nothing in it either.
    pub fn denied_to_user<'a>(&self, as_root: impl FnOnce() -> &'a MountedImage) -> Option<Denial> {
        fn failed(load: &Load) -> Option<&Rc<Search>> {
            load.faults.iter().find_map(|fault| if let Fault::Unloadable(search) = fault { Some(search) } else { None })
        }
        let failures = [&*self.root].into_iter().chain(&self.net.failures).filter_map(failed);
        let (file, closed) = self.objects().map(|object| &object.request).chain(failures).find_map(|it| it.denied())?;
        let as_root = self.replayed(as_root(), &self.stack.env)?;
        if as_root.objects().map(|object| &object.path).eq(self.objects().map(|object| &object.path)) {
            return None;
        }
        let version = |nccl: &Self| nccl.library.as_ref().map(|library| library.installed.version.clone());
        let is_harmless = as_root.outcome.guess() == self.outcome.guess() && version(&as_root) == version(self);
        Some(Denial { file: file.to_owned(), closed: closed.to_owned(), is_harmless })
    }

    /// A package that opens another NCCL when it is imported first, which its framework then cannot use.
    pub fn broken_by_preload(&self) -> Option<OrderConflict> {
        let stack = &self.stack;
        let python = stack.python.as_ref()?;
        let conflict = |preload: &Preload| {
            let text = python.sites.iter().find_map(|site| stack.files().text(&path::join(site, &preload.record)))?;
            let record = serde_json::from_str::<serde_json::Value>(&text).ok()?["nccl"].take();
            if record.get(&preload.wheel_first).is_some() && nccl_wheel(python).is_some() {
                return None;
            }
            let first = stack.start.process.open(record["filenames"][0].as_str()?, 0, Mode::Local);
            let theirs = first.found().filter(|_| first.is_ok() && self.root.is_ok())?;
            let own = &self.library.as_ref()?.installed.path;
            let start = stack.files().doubts.answer(|| first.clone());
            let (mounted, env) = (Rc::clone(&stack.mounted), Rc::clone(&stack.env));
            let root =
                open_root(&Stack { name: stack.name.clone(), mounted, python: stack.python.clone(), env, start })?;
            Some(OrderConflict {
                first: preload.package.clone(),
                second: root.request.name.split_once("-packages/")?.1.split('/').next()?.to_owned(),
                soname: theirs.elf.soname.clone()?,
                copies: [theirs.path.clone(), own.clone()],
                fault: root.faults.into_iter().next()?,
                is_mutual: false,
            })
        };
        DATA.preload.iter().find_map(conflict)
    }

    /// The variables of `launch` that matter, and that an ssh `session` does not have.
    pub fn lost_in<'a>(&self, launch: &'a Launch, session: &Launch) -> Vec<&'a String> {
        let survives = |name: &str, value: &str| {
            session.env.get(name).is_some_and(|there| there == value)
                || self.settings.lines.iter().any(|line| line.name == name && line.value == value)
        };
        let needs_path = || {
            let changed = session.changes.as_ref().map(|changes| self.stack.mounted.after(changes));
            let mounted = changed.as_ref().unwrap_or(&self.stack.mounted);
            let (there, _) = mounted.files().doubts.during(|| self.replayed(mounted, &session.env));
            there.is_none_or(|there| there.choice() != self.choice())
        };
        let is_lost = |(name, value): &(&String, &String)| {
            !survives(name, value) && !is_foreign(name) && (!name.starts_with("LD_") || needs_path())
        };
        launch.relevant().filter(is_lost).map(|(name, _)| name).collect()
    }
}
