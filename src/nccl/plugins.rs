//! The net plugins that an image has, whether or not NCCL opens them.

use super::library::PluginKind;
use crate::base::path;
use crate::inventory::ComponentFile;
use crate::mount::MountedImage;
use crate::target::Fabric;
use crate::transport::LIBFABRIC;

/// The image's net plugins for a fabric, or for any, newest first.
pub fn plugins_for<'a>(mounted: &'a MountedImage, fabric: Option<&Fabric>) -> Vec<&'a ComponentFile> {
    let serves =
        |installed: &ComponentFile| fabric.is_none_or(|fabric| fabric.plugins.contains(&installed.component.name));
    let is_usable = |installed: &ComponentFile| installed.elf.machine == mounted.view.machine.elf_machine;
    let mut plugins: Vec<_> =
        mounted.inventory.plugins().filter(|it| is_net_plugin(it) && serves(it) && is_usable(it)).collect();
    plugins.sort_by(|a, b| b.version.cmp(&a.version));
    plugins
}

/// The libfabric that came with the plugin's family, if the image has it.
pub fn companion<'a>(mounted: &'a MountedImage, plugin: &ComponentFile) -> Option<&'a ComponentFile> {
    let prefix = plugin.component.plugin.as_ref()?.companions.as_ref()?;
    mounted
        .inventory
        .of(LIBFABRIC)
        .find(|other| path::is_within(&other.path, prefix) && other.elf.machine == plugin.elf.machine)
}

pub fn lacks_aws_support(plugin: &ComponentFile) -> bool {
    let marker = plugin.component.plugin.as_ref().and_then(|family| family.aws_marker.as_ref());
    marker.is_some_and(|marker| {
        (plugin.version.is_none() || plugin.is(&marker.releases)) && !plugin.elf.has_marker(&marker.text)
    })
}

pub fn is_net_plugin(file: &ComponentFile) -> bool {
    file.component.plugin.is_some() && !PluginKind::Net.offered_by(&file.elf).is_empty()
}
