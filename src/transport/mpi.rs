//! Open MPI's parameters, from the environment and its `openmpi-mca-params.conf`.

use crate::base::path;
use crate::loader::Environment;
use crate::mount::MountedImage;

/// The prefix of Open MPI's variables. A setting of UCC's with it applies to MPI alone.
pub const MPI_PREFIX: &str = "OMPI_";
pub const ENABLE_UCC: &str = "OMPI_MCA_coll_ucc_enable";

pub fn uses_mpi(mounted: &MountedImage, env: &Environment) -> bool {
    mounted.inventory.of("openmpi").next().is_some() || env.keys().any(|name| name.starts_with(MPI_PREFIX))
}

pub fn mpi_uses_ucc(mounted: &MountedImage, env: &Environment) -> bool {
    let is_on = |value: &str| ["1", "true", "yes"].contains(&value.trim());
    let folders = mounted.inventory.of("openmpi").map(|mpi| path::join(path::parent(path::parent(&mpi.path)), "etc"));
    let mut texts = folders
        .chain(["/etc/openmpi".to_owned()])
        .filter_map(|folder| mounted.files().text(&path::join(&folder, "openmpi-mca-params.conf")));
    let enables = |text: String| {
        let mut settings = text.lines().filter_map(|line| line.split_once('='));
        settings.any(|(name, value)| name.trim() == "coll_ucc_enable" && is_on(value))
    };
    env.read(ENABLE_UCC, &mounted.files().doubts).map_or_else(|| texts.any(enables), is_on)
}
