//! An MPI job's workers only wait. Their ranks start over ssh, with what the launcher's `mpirun` passes on.

use std::sync::Arc;

use super::template::{MpiStyle, Workload};
use super::{Container, DATA};
use crate::base::path;
use crate::launch::is_mpi;
use crate::mount::{MpiLauncher, Ranks};

pub fn hand_down(workload: &Workload, containers: &mut [Container]) {
    let is_mpi_job = [&workload.kind].into_iter().chain(&workload.owners).any(|kind| DATA.mpi_owners.contains(kind));
    let MpiStyle { over_ssh, is_hydra } = workload.mpi;
    let runs_mpi = |container: &Container| words(container).iter().any(|word| is_mpi(word));
    // Its mpirun may be in a script of the image.
    let has_the_role = |container: &Container| {
        is_mpi_job && container.role.as_ref().is_some_and(|it| it.eq_ignore_ascii_case("launcher"))
    };
    let launcher =
        containers.iter().find(|it| runs_mpi(it)).or(containers.iter().rfind(|it| has_the_role(it))).cloned();
    let launcher = launcher.map(|it| (Arc::new(it.invocation), it.image, it.variables_at));
    for worker in containers.iter_mut().filter(|it| !runs_mpi(it) && !has_the_role(it)) {
        if !is_mpi_job && !words(worker).iter().any(|word| path::file_name(word) == "sshd") {
            continue;
        }
        let launcher = launcher.as_ref().map(|(invocation, image, variables_at)| {
            worker.variables_at.extend(variables_at.clone());
            MpiLauncher {
                invocation: Arc::clone(invocation),
                other_image: (*image != worker.image).then(|| (image.clone(), None)),
            }
        });
        worker.invocation.ranks = Some(Box::new(Ranks { launcher, over_ssh, is_hydra }));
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
