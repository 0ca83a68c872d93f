//! The variables that `pam_env` gives a session of su, sudo or sshd (Linux-PAM's `modules/pam_env`).

use crate::base::path;
use crate::launch::set_by::SetBy;
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{is_known, unknown};
use crate::launch::shell::variables::Variable;

const INCLUDE_LIMIT: usize = 8;

impl Step<'_, '_> {
    /// For a file that another program reads. If it cannot be read here, that may set any variable.
    pub fn settings_file(&mut self, file: &str) -> Option<String> {
        match self.read_script(file)? {
            Ok(text) => Some(text),
            Err(unseen) => {
                self.taint_by("reads", &unseen);
                None
            }
        }
    }

    /// `keeps_set` leaves a variable alone that is set already.
    pub fn open_pam_session(&mut self, service: &str, keeps_set: bool) {
        let own = self.settings_file(&path::join("/etc/pam.d", service));
        let text = own.or_else(|| self.settings_file("/etc/pam.d/other")).unwrap_or_default();
        for options in self.pam_env_lines(&text, 0) {
            let option =
                |name: &str| options.iter().rev().find_map(|option| option.strip_prefix(name)?.strip_prefix('='));
            self.read_pam_config(option("conffile").unwrap_or("/etc/security/pam_env.conf"), keeps_set);
            if option("readenv") != Some("0") {
                self.read_environment_file(option("envfile").unwrap_or("/etc/environment"), keeps_set);
            }
            if let Some(home) = self.state.process.user.home.clone().filter(|_| option("user_readenv") == Some("1")) {
                self.read_pam_config(&path::join(&home, ".pam_environment"), keeps_set);
            }
        }
    }

    /// The options of each line that names the module.
    fn pam_env_lines(&mut self, text: &str, depth: usize) -> Vec<Vec<String>> {
        let mut found = Vec::new();
        for line in text.lines() {
            let words: Vec<&str> = line.split('#').next().unwrap_or_default().split_whitespace().collect();
            match words[..] {
                ["@include", service] | ["auth" | "session", "include" | "substack", service] => {
                    if depth >= INCLUDE_LIMIT || !self.shell.spend(16) {
                        self.taint("reads PAM files that nest past the limit");
                        break;
                    }
                    let text = self.settings_file(&path::join("/etc/pam.d", service)).unwrap_or_default();
                    found.extend(self.pam_env_lines(&text, depth + 1));
                }
                _ => {
                    let module = words.iter().position(|word| path::file_name(word) == "pam_env.so");
                    found.extend(module.map(|at| words[at + 1..].iter().map(|word| (*word).to_owned()).collect()));
                }
            }
        }
        found
    }

    fn offer(&mut self, file: &str, name: &str, value: &str, keeps_set: bool) {
        if !keeps_set || self.state.variables.guess(name).is_none() {
            let variable = Variable::exported(value, Some(SetBy::PamFile(file.into())));
            self.state.variables.put(name, variable);
        }
    }

    /// It is no script: nothing is expanded, a `#` ends the line anywhere, and only a value's outer quotes go.
    pub fn read_environment_file(&mut self, file: &str, keeps_set: bool) {
        for line in self.settings_file(file).unwrap_or_default().replace("\\\n", "").split('\n') {
            let line = line.trim_start_matches([' ', '\t']).split('#').next().unwrap_or_default();
            match line.strip_prefix("export ").unwrap_or(line).split_once('=') {
                Some((name, value))
                    if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !name.is_empty() =>
                {
                    let inner =
                        value.strip_prefix(['"', '\'']).map(|rest| rest.strip_suffix(['"', '\'']).unwrap_or(rest));
                    self.offer(file, name, inner.unwrap_or(value), keeps_set);
                }
                _ if !is_known(line) => {
                    _ = self.taint(&format!("reads {file}, which has lines that are not in the image"))
                }
                _ => {}
            }
        }
    }

    /// Lines such as `NAME DEFAULT=value OVERRIDE=${OTHER}`.
    fn read_pam_config(&mut self, file: &str, keeps_set: bool) {
        for line in self.settings_file(file).unwrap_or_default().replace("\\\n", "").lines() {
            let words = shlex::split(&line.replace('\\', "\\\\")).unwrap_or_default();
            let Some((name, fields)) = words.split_first() else { continue };
            let mut field =
                |key: &str| fields.iter().find_map(|field| field.strip_prefix(key)).map(|text| self.pam_value(text));
            let value = field("OVERRIDE=").filter(|value| !value.is_empty()).or_else(|| field("DEFAULT="));
            match (name.split_once('='), value) {
                (Some((name, value)), _) => self.offer(file, name, value, keeps_set),
                (None, Some(value)) => self.offer(file, name, &value, keeps_set),
                (None, None) => {}
            }
        }
    }

    /// `${NAME}` is one of PAM's own variables, which are those that its files have set.
    fn pam_value(&mut self, text: &str) -> String {
        let mut value = String::new();
        let mut rest = text;
        while let Some((before, (name, after))) =
            rest.split_once('{').and_then(|(before, it)| Some((before, it.split_once('}')?)))
        {
            let variable = self.variable(name);
            let is_pams = matches!(variable.source.0, Some(SetBy::PamFile(_)));
            value += before.trim_end_matches(['$', '@']);
            value += &match before.chars().last() {
                Some('@') if name == "HOME" => self.state.process.user.home.clone().unwrap_or_default(),
                Some('$') => variable.value.scalar().filter(|_| is_pams).unwrap_or_default().to_owned(),
                _ => unknown(),
            };
            rest = after;
        }
        value + rest
    }
}
