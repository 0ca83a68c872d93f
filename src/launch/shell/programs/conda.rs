//! The text that conda, mamba and micromamba print for a shell to evaluate (conda's `activate.py`).

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::base::path;
use crate::launch::shell::Shell;
use crate::launch::shell::escapes::single_quoted;
use crate::launch::shell::options::parse;
use crate::launch::shell::state::{State, States, Status};
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{is_known, unknown};

#[derive(Default, Deserialize)]
struct EnvironmentState {
    #[serde(default)]
    env_vars: BTreeMap<String, String>,
}

/// The prefix of the base environment, if the file is a real conda.
pub fn root_of(state: &State, file: &str, name: &str) -> Option<String> {
    let files = &state.world.disk.files;
    let beside = || Some(path::parent(path::parent(&files.real_path(&state.absolute(file))?)).to_owned());
    let root = match name {
        "conda" | "mamba" => files.doubts.during(beside).0?,
        "micromamba" => {
            return state.variables.guess("MAMBA_ROOT_PREFIX").map(str::to_owned).or_else(|| Some(unknown()));
        }
        _ => return None,
    };
    files.doubts.during(|| files.is_folder(&path::join(&root, "conda-meta"))).0.then_some(root)
}

impl Shell<'_> {
    pub(super) fn conda(&mut self, state: State, root: &str, words: &[String]) -> States {
        let arguments: Vec<&str> = words[1..].iter().map(String::as_str).collect();
        let (verb, rest) = match arguments[..] {
            ["shell.posix" | "shell.bash" | "shell", verb, ..] => (verb, &words[3..]),
            ["run", ..] => ("run", &words[2..]),
            ["info", "--base"] => ("base", &words[3..]),
            _ => return self.unfollowed(state, words),
        };
        let spec = "+s:n:p:r:a:LSN shell=s name=n prefix=p root-prefix=r attach=a no-capture-output=L live-stream=L stack=S no-stack=N";
        // Only `run` has a command, at which its options end.
        let options = parse(&spec[usize::from(verb != "run")..], rest);
        self.exec_prepared(state, |step| {
            let text = options.as_ref().and_then(|options| {
                let root = options.value('r').unwrap_or(root);
                let named = options.value('n').or(options.value('p'));
                match verb {
                    "hook" => Some(step.conda_hook(&words[0], root)),
                    "activate" => {
                        step.activation(root, named.or(options.only_operand()).unwrap_or("base"), options.has('S'))
                    }
                    "deactivate" => step.deactivation(),
                    "reactivate" => Some(String::new()),
                    "base" => Some(root.to_owned()),
                    "run" => {
                        let current = step.state.variables.guess("CONDA_PREFIX").unwrap_or(root).to_owned();
                        step.activation(root, named.unwrap_or(&current), false)
                    }
                    _ => None,
                }
            });
            let status = if text.is_some() { Status::OK } else { Status::Unknown };
            let text = text.unwrap_or_else(unknown);
            match options.as_ref().filter(|_| verb == "run") {
                Some(options) => {
                    let script = ["bash", "-c", &format!("eval {}\nexec \"$@\"", single_quoted(&text)), "bash"]
                        .map(str::to_owned);
                    Ok([&script[..], &options.operands].concat())
                }
                None => {
                    step.print(&(text + "\n"));
                    Err(status)
                }
            }
        })
    }
}

impl Step<'_, '_> {
    fn conda_hook(&mut self, program: &str, root: &str) -> String {
        let name = path::file_name(program);
        let program = format!("command {}", single_quoted(program));
        let mut text = format!(
            "{name}() {{ case ${{1-}} in activate|deactivate) eval \"$({program} shell.posix \"$@\")\";; *) {program} \"$@\";; esac; }};\n"
        );
        let home = self.text_of("HOME");
        let configs = [path::join(root, ".condarc"), path::join(&home, ".condarc")]
            .map(|file| self.read(&file).unwrap_or_default());
        let is_off = |line: &str| line.starts_with("auto_activate") && line.to_lowercase().contains("false");
        let stays_out = configs.concat().lines().any(is_off)
            || self.text_of("CONDA_AUTO_ACTIVATE_BASE").eq_ignore_ascii_case("false");
        if name == "conda" && !stays_out {
            text += "conda activate base;\n";
        } else if name != "conda" {
            text += &format!("export MAMBA_ROOT_PREFIX={};\n", single_quoted(root));
        }
        text
    }

    fn prefix_named(&mut self, root: &str, name: &str) -> Option<String> {
        let own = self.text_of("CONDA_ENVS_PATH") + ":" + &self.text_of("CONDA_ENVS_DIRS");
        let usual = [path::join(root, "envs"), path::join(&self.text_of("HOME"), ".conda/envs")];
        let folders = own.split(':').filter(|folder| !folder.is_empty()).map(str::to_owned).chain(usual);
        let candidates: Vec<String> = match name {
            "base" | "root" => vec![root.to_owned()],
            _ if name.contains('/') => vec![path::clean(&self.state.absolute(name))],
            _ => folders.map(|folder| path::join(&folder, name)).collect(),
        };
        candidates
            .into_iter()
            .find(|prefix| is_known(prefix) && self.test_file("-d", &path::join(prefix, "conda-meta")))
    }

    fn files_in(&mut self, prefix: &str, folder: &str, ending: &str) -> Option<Vec<String>> {
        let folder = format!("{prefix}/etc/conda/{folder}");
        Some(
            self.list(&folder)?
                .iter()
                .filter(|name| name.ends_with(ending))
                .map(|name| path::join(&folder, name))
                .collect(),
        )
    }

    /// What packages and `conda env config vars` set.
    fn variables_of(&mut self, prefix: &str) -> Option<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        for file in self.files_in(prefix, "env_vars.d", "")? {
            variables.extend(serde_json::from_str::<BTreeMap<String, String>>(&self.read(&file)?).ok()?);
        }
        let state = self.read(&path::join(prefix, "conda-meta/state"));
        variables
            .extend(state.map_or(Ok(EnvironmentState::default()), |text| serde_json::from_str(&text)).ok()?.env_vars);
        variables.retain(|_, value| value != "***unset***");
        Some(variables)
    }

    fn deactivation(&mut self) -> Option<String> {
        let prefix = Some(self.text_of("CONDA_PREFIX")).filter(|prefix| is_known(prefix))?;
        let is_nested = self.text_of("CONDA_SHLVL").parse::<u32>().is_ok_and(|level| level > 1);
        if prefix.is_empty() {
            return Some(String::new());
        }
        let text = self.leaving(&prefix)? + "unset CONDA_PREFIX CONDA_DEFAULT_ENV; export CONDA_SHLVL=0;\n";
        // It would go back to the environment before, which is not followed.
        (!is_nested).then_some(text)
    }

    fn leaving(&mut self, prefix: &str) -> Option<String> {
        let scripts = self.files_in(prefix, "deactivate.d", ".sh")?;
        let mut text: String = scripts.iter().rev().map(|file| format!(". {};\n", single_quoted(file))).collect();
        text.extend(self.variables_of(prefix)?.keys().map(|name| format!("unset {};\n", single_quoted(name))));
        let folders: Vec<String> =
            self.search_path().into_iter().filter(|folder| *folder != path::join(prefix, "bin")).collect();
        Some(text + &format!("export PATH={};\n", single_quoted(&folders.join(":"))))
    }

    fn activation(&mut self, root: &str, name: &str, stacks: bool) -> Option<String> {
        let prefix = self.prefix_named(root, name)?;
        let current = Some(self.text_of("CONDA_PREFIX")).filter(|current| is_known(current))?;
        let level = self.text_of("CONDA_SHLVL").parse::<u32>().unwrap_or(0);
        let mut text =
            if level > 0 && !current.is_empty() && !stacks { self.leaving(&current)? } else { String::new() };
        let own = [
            ("CONDA_PREFIX".to_owned(), prefix.clone()),
            ("CONDA_DEFAULT_ENV".to_owned(), name.to_owned()),
            ("CONDA_SHLVL".to_owned(), (level + u32::from(current != prefix || level == 0)).to_string()),
        ];
        text += &format!("export PATH={}:\"$PATH\";\n", single_quoted(&path::join(&prefix, "bin")));
        for (name, value) in own.into_iter().chain(self.variables_of(&prefix)?) {
            text += &format!("export {};\n", single_quoted(&format!("{name}={value}")));
        }
        text.extend(
            self.files_in(&prefix, "activate.d", ".sh")?.iter().map(|file| format!(". {};\n", single_quoted(file))),
        );
        Some(text)
    }
}
