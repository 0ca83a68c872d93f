//! An MPI job's workers only wait. Their ranks get the variables that the launcher's `mpirun -x` names.

use std::collections::BTreeMap;

use super::{Container, DATA, Spot, Workload};
use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::stack::is_mpi;

pub fn hand_down(workload: &Workload, containers: &mut [Container]) {
    let launcher = containers.iter().find(|container| words(container).iter().any(|word| is_mpi(word))).cloned();
    let passed = launcher.as_ref().map(passed_on);
    let is_mpi_job = [&workload.kind].into_iter().chain(&workload.owners).any(|kind| DATA.mpi_owners.contains(kind));
    for worker in containers {
        let words = words(worker);
        let has = |test: fn(&str) -> bool| words.iter().any(|word| test(word));
        if has(is_mpi) || !is_mpi_job && !has(|word| path::file_name(word) == "sshd") {
            continue;
        }
        let Some(passed) = &passed else {
            worker
                .invocation
                .doubts
                .push("its ranks get their variables from an mpirun that imglint cannot see".into());
            continue;
        };
        for (name, (value, at)) in passed {
            worker.invocation.env.retain(|(known, _)| known != name);
            worker.invocation.env.push((name.clone(), value.clone()));
            worker.variables_at.insert(name.clone(), at.clone());
        }
    }
}

/// Its command, with a shell's script split into words too.
fn words(container: &Container) -> Vec<String> {
    let given =
        container.invocation.command.iter().flat_map(|command| command.entrypoint.iter().chain(&command.arguments));
    let split =
        |word: &String| shlex::split(word).unwrap_or_else(|| word.split_whitespace().map(str::to_owned).collect());
    given.flat_map(split).filter(|word| !word.is_empty()).collect()
}

/// A name that only the launcher's image sets is left out, since the workers nearly always share that image.
fn passed_on(launcher: &Container) -> BTreeMap<String, (String, Spot)> {
    let (words, mut passed) = (words(launcher), BTreeMap::new());
    let command_at =
        Spot { pointer: launcher.image_at.pointer.replace("/image", "/command"), ..launcher.image_at.clone() };
    for setting in words.windows(2).filter(|pair| pair[0] == "-x").map(|pair| &pair[1]) {
        let of_pod =
            launcher.invocation.env.iter().find(|(name, _)| name == setting).zip(launcher.variables_at.get(setting));
        let is_scripts =
            || words.iter().any(|word| word.starts_with(&format!("{setting}=")) || word == "source" || word == ".");
        let (name, value, at) = match (setting.split_once('='), of_pod) {
            (Some((name, value)), _) if !value.contains('$') => (name, value.to_owned(), &command_at),
            (Some((name, _)), _) => (name, UNKNOWN.into(), &command_at),
            _ if is_scripts() || !launcher.invocation.doubts.is_empty() => {
                (setting.as_str(), UNKNOWN.into(), &command_at)
            }
            (None, Some(((name, value), at))) => (name.as_str(), value.clone(), at),
            (None, None) => continue,
        };
        if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            passed.insert(name.to_owned(), (value, at.clone()));
        }
    }
    passed
}
