//! What `rules/programs.toml` knows.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::base::path;
use crate::base::pattern::Glob;
use crate::base::toml_file::built_in;

pub static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| built_in(include_str!("../../rules/programs.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Programs {
    pub launchers: Vec<Glob>,
    pub interpreters: Vec<Glob>,
    pub errand_modules: Vec<String>,
    pub mpi: Vec<Glob>,
    pub wrappers: Vec<Glob>,
    pub harmless: Vec<Glob>,
    pub from_host: Vec<Glob>,
    pub given_variables: GivenVariables,
    pub installers: Installers,
    pub sudo: Sudo,
    prints_settings: Vec<Printer>,
    host_script: Vec<HostScript>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GivenVariables {
    pub pod: Vec<Glob>,
    pub slurm: Vec<Glob>,
    pub rank: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Installers {
    python: Vec<Glob>,
    pub system: Vec<Glob>,
    verbs: Vec<String>,
    pub bear_on_loading: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sudo {
    pub keeps: Vec<Glob>,
    pub deletes: Vec<Glob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Printer {
    programs: Vec<Glob>,
    word: Option<String>,
    pub sets: Vec<String>,
    /// Functions that it defines, which may set anything.
    #[serde(default)]
    pub defines: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostScript {
    path: String,
    text: String,
}

pub fn is_among(programs: &[Glob], command: &str) -> bool {
    Glob::any(programs, path::file_name(command))
}

impl Programs {
    pub fn knows(&self, name: &str) -> bool {
        let lists = [
            &self.launchers,
            &self.interpreters,
            &self.wrappers,
            &self.harmless,
            &self.installers.python,
            &self.installers.system,
        ];
        lists.into_iter().chain(self.prints_settings.iter().map(|it| &it.programs)).any(|list| is_among(list, name))
    }

    pub fn installs(&self, name: &str, arguments: &[String]) -> bool {
        let installers = &self.installers;
        let is_pip =
            is_among(&self.interpreters, name) && arguments.windows(2).take(3).any(|pair| pair == ["-m", "pip"]);
        let is_installer = is_pip || is_among(&installers.python, name) || is_among(&installers.system, name);
        is_installer && arguments.iter().take_while(|word| *word != "run").any(|word| installers.verbs.contains(word))
    }

    pub fn printer(&self, name: &str, arguments: &[String]) -> Option<&Printer> {
        let fits = |it: &&Printer| {
            is_among(&it.programs, name) && it.word.as_ref().is_none_or(|word| arguments.contains(word))
        };
        self.prints_settings.iter().find(fits)
    }

    pub fn host_script(&self, path: &str) -> Option<&str> {
        self.host_script.iter().find(|script| script.path == path).map(|script| script.text.as_str())
    }
}

pub fn is_mpi(command: &str) -> bool {
    is_among(&PROGRAMS.mpi, command)
}
