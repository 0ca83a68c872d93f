//! The variables that a shell sets itself, and whose value follows from where it is.

use super::Shell;
use super::state::State;
use super::syntax::Dialect;
use super::text::unknown;
use super::variables::{Value, Variable};
use crate::launch::programs::{PROGRAMS, is_among};
use crate::target::Starter;

impl Shell<'_> {
    /// `None` leaves the variable as it is.
    pub(super) fn computed(&self, name: &str, variable: &Variable, state: &State) -> Option<Value> {
        let is_free = variable.value == Value::Unset;
        if is_free && self.is_launchers(name) {
            return Some(Value::Anything);
        }
        let calls = || self.context.calls.iter().rev();
        let triplet = &self.mounted.view.machine.triplet;
        let processor = triplet.split('-').next().unwrap_or_default();
        let user = &state.process.user;
        let text = match name {
            "PPID" | "LINENO" => unknown(),
            _ if !state.is_bash() => return None,
            "BASH_SOURCE" => return Some(Value::array(calls().map(|(_, file)| file.to_string()))),
            "FUNCNAME" if calls().all(|(name, _)| ["main", "source"].contains(&&**name)) => return Some(Value::Unset),
            "FUNCNAME" => return Some(Value::array(calls().map(|(name, _)| name.to_string()))),
            "BASH_VERSINFO" => return Some(Value::array(["5".to_owned(), unknown(), unknown()])),
            "PIPESTATUS" | "BASH_LINENO" | "GROUPS" | "DIRSTACK" => return Some(Value::Anything),
            "RANDOM" | "SRANDOM" | "SECONDS" | "EPOCHSECONDS" | "EPOCHREALTIME" | "BASHPID" | "BASH_COMMAND"
            | "BASH_SUBSHELL" | "SHELLOPTS" | "BASHOPTS" | "_" => unknown(),
            "UID" | "EUID" if user.is_stranger() => unknown(),
            "UID" | "EUID" => user.uid.to_string(),
            _ if !is_free => return None,
            "BASH" => if state.process.dialect == Dialect::Bash { "/bin/bash" } else { "/bin/sh" }.to_owned(),
            "BASH_VERSION" => format!("5.{}", unknown()),
            "OSTYPE" => "linux-gnu".to_owned(),
            "HOSTTYPE" => processor.to_owned(),
            "MACHTYPE" => format!("{processor}-{}-linux-gnu", unknown()),
            "SHELL" => user.login_shell().to_owned(),
            "HOSTNAME" => unknown(),
            _ => return None,
        };
        Some(Value::Text(text))
    }

    /// Whether whatever starts the container may set it.
    fn is_launchers(&self, name: &str) -> bool {
        let given = &PROGRAMS.given_variables;
        name == "HOSTNAME"
            || self.mounted.scenario.invocation.is_pod && is_among(&given.pod, name)
            || self.mounted.scenario.place.runtime.starter != Starter::Oci && is_among(&given.slurm, name)
            || self.context.is_launched && is_among(&given.rank, name)
    }
}
