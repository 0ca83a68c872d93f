//! The searches that answer `imglint why`.

use anyhow::{Result, anyhow};

use super::starts::Run;
use crate::base::doubt::Answer;
use crate::base::explained::Notes;
use crate::base::path;
use crate::loader::{DEFAULT_PATH, Environment, Load, Mode, Process};
use crate::mount::MountedImage;
use crate::nccl::load_in;
use crate::python::{Module, normalised};

const MODULES_SHOWN: usize = 3;

/// The program that a name or a path stands for, unless it is a library's.
fn program(mounted: &MountedImage, env: &Environment, name: &str) -> Option<String> {
    let on_path =
        env.get("PATH").map_or(DEFAULT_PATH, String::as_str).split(':').map(|folder| path::join(folder, name));
    let mut places = name.contains('/').then(|| name.to_owned()).into_iter().chain(on_path);
    let is_program =
        |file: &String| mounted.files().elf(file).is_some_and(|(_, elf)| elf.interpreter.is_some() || !elf.shared);
    places.find(is_program).filter(|_| !name.contains(".so"))
}

/// The loader never looks for a Python package, so no search of its could be shown.
fn refuse_package(mounted: &MountedImage, name: &str) -> Result<()> {
    for python in mounted.inventory.pythons.iter().filter(|_| !name.contains('/')) {
        let mut folders = python.sites.iter().map(|folder| path::join(folder, name));
        if let Some(folder) = folders.find(|folder| mounted.files().is_folder(folder)) {
            let example = python.libraries.iter().find(|library| path::is_within(library, &folder));
            let help =
                example.map(|file| Notes::help(format!("ask about one of its libraries by path, such as {file}")));
            let cause = format!("{name} is no library, but the Python package {folder}");
            return Err(match help {
                Some(help) => help.below(cause),
                None => anyhow!(cause),
            });
        }
    }
    Ok(())
}

impl Run {
    /// How a library or a program loads, with the name of each process that is asked.
    pub fn searches_for(&self, name: &str) -> Result<Vec<(String, Answer<Load>)>> {
        let mounted = &self.mounted;
        let env = &self.launch.env;
        let asking = |who: &str, work: &dyn Fn() -> Load| (who.to_owned(), mounted.files().doubts.answer(work));
        let searches: Vec<_> = match program(mounted, env, name) {
            Some(program) => vec![asking(&program, &|| Process::start(&mounted.loader, Some(&program), env))],
            None if self.nccl_stacks().next().is_none() => {
                vec![asking("a plain program", &|| self.facts[0].stack.start.process.open(name, 0, Mode::Local))]
            }
            None => self.nccl_stacks().map(|nccl| asking(&nccl.stack.name, &|| load_in(nccl, name))).collect(),
        };
        if searches.iter().all(|(_, load)| load.guess().found().is_none()) {
            let of_package = self.package_loads(name);
            if !of_package.is_empty() {
                return Ok(of_package);
            }
            refuse_package(mounted, name)?;
        }
        Ok(searches)
    }

    /// For each environment that has the package, the modules that fail, or else the first that loads.
    fn package_loads(&self, name: &str) -> Vec<(String, Answer<Load>)> {
        let doubts = &self.mounted.files().doubts;
        let mut loads = Vec::new();
        for facts in &self.facts {
            let folders: Vec<String> = facts.packages().sites.iter().map(|site| path::join(site, name)).collect();
            let is_its = |it: &&Module| {
                it.package == normalised(name) || folders.iter().any(|folder| path::is_within(&it.path, folder))
            };
            let imports = facts.imports();
            let mut shown: Vec<&Module> =
                imports.failing().map(|(module, ..)| module).filter(is_its).take(MODULES_SHOWN).collect();
            if shown.is_empty() {
                shown.extend(imports.modules.iter().filter(is_its).min_by_key(|module| module.failure.is_some()));
            }
            for (module, load) in shown.into_iter().filter_map(|module| Some((module, module.load.as_ref()?))) {
                let answer = doubts.answer(|| {
                    doubts.raise_all(&module.doubts);
                    load.clone()
                });
                loads.push((facts.stack.name.clone(), answer));
            }
        }
        loads
    }
}
