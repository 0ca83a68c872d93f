//! Whether a compiler can write what it builds.

use super::compilers::Installed;
use super::tool::{Setting, Workshop};
use crate::base::path;
use crate::base::text::UNKNOWN;
use crate::rootfs::{Kind, Miss, User};
use crate::target::Starter;

const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/usr/tmp"];
/// Python's `getpass.getuser` reads these before it asks for a passwd entry.
const USER_NAME_VARIABLES: [&str; 4] = ["LOGNAME", "USER", "LNAME", "USERNAME"];

pub struct CacheFault {
    pub cause: String,
    /// The variable that chose the folder, if one did.
    pub variable: Option<&'static str>,
    pub mended_by: Option<Setting>,
}

pub fn cache_fault(shop: Workshop, installed: &Installed) -> Option<CacheFault> {
    let compiler = installed.compiler;
    let own_variable = compiler.cache.first()?.variable.as_ref()?;
    let is_off = compiler.no_cache_with.as_ref().is_some_and(|name| shop.variable(name) == Some("1"));
    if is_off && compiler.always_caches_with.iter().all(|file| shop.matching(file).is_empty()) {
        return None;
    }
    let (variable, folder) = compiler.cache.iter().find_map(|place| match &place.variable {
        Some(name) => Some((Some(name.as_str()), format!("{}/{}", shop.variable(name)?, place.below))),
        None => Some((None, place.below.clone())),
    })?;
    let is_writable = |folder: &&str| shop.files().is_folder(folder) && obstacle(shop, folder).is_none();
    let temporary = || shop.variable("TMPDIR").into_iter().chain(TEMPORARY).find(is_writable);
    let mending = || Some((own_variable.clone(), format!("{}/{}", temporary()?, own_variable.to_lowercase())));
    // Apptainer mounts the user's own home folder.
    let is_hosts = variable == Some("HOME") && shop.stack.mounted.scenario.place.runtime.starter == Starter::Apptainer;
    let shown = folder.replace("//", "/");
    let unwritable = || Some(format!("it cannot write {}: {}", shown.trim_end_matches('/'), obstacle(shop, &folder)?));
    let nameless = || format!("it names its cache for the user, and user {} has no name", shop.files().user.uid);
    let lacks_name = variable != Some(own_variable) && lacks_user_name(shop, installed);
    if let Some(cause) = lacks_name.then(nameless).or_else(|| unwritable().filter(|_| !is_hosts)) {
        return Some(CacheFault { cause, variable, mended_by: mending() });
    }
    let has_temporary = || temporary().is_some() || is_writable(&shop.files().working_folder.as_str());
    let cause = "it builds in a temporary folder, and can write none".to_owned();
    (compiler.builds_in_temporary_folder && !has_temporary()).then_some(CacheFault {
        cause,
        variable: None,
        mended_by: None,
    })
}

fn lacks_user_name(shop: Workshop, installed: &Installed) -> bool {
    let user = &shop.files().user;
    let needs_one = installed.compiler.needs_user_name.as_ref().is_some_and(|releases| {
        shop.version_of(&releases.package).is_some_and(|version| releases.versions.contains(&version))
    });
    // The other runtimes add an entry for the user.
    let is_oci = shop.stack.mounted.scenario.place.runtime.starter == Starter::Oci;
    let is_nameless = user.uid != 0 && user.name.is_none() && !user.is_stranger();
    needs_one && is_oci && is_nameless && USER_NAME_VARIABLES.iter().all(|name| shop.variable(name).is_none())
}

/// Why the user can neither write in a folder nor make it.
fn obstacle(shop: Workshop, folder: &str) -> Option<String> {
    let mounted = &shop.stack.mounted;
    let files = shop.files();
    if folder.contains(UNKNOWN) {
        return None;
    }
    let whole = path::clean(&if folder.starts_with('/') {
        folder.to_owned()
    } else {
        path::join(&files.working_folder, folder)
    });
    let upwards = std::iter::successors(Some(whole.as_str()), |it| (*it != "/").then(|| path::parent(it)));
    let nearest =
        |it: &str| Some(files.doubts.during(|| files.resolve(it)).0).filter(|found| *found != Err(Miss::Absent));
    let is_mounted = |it: &str| {
        mounted.is_host_path(it) || mounted.scenario.invocation.mounts.iter().any(|(at, _)| path::is_within(it, at))
    };
    let found = match upwards.into_iter().find_map(nearest)? {
        _ if is_mounted(&whole) => return None,
        Ok(found) if is_mounted(&found.path) => return None,
        Ok(found) if found.node.kind == Kind::Folder => found,
        Err(Miss::Denied(at)) => return Some(format!("user {} may not enter {at}", files.user.uid)),
        Err(Miss::Unknown) => return None,
        _ => return Some("something that is no folder is in the way".to_owned()),
    };
    let runtime = &mounted.scenario.place.runtime;
    // A cluster mounts file systems of its own, such as /scratch.
    if runtime.starter == Starter::Apptainer && ["/", "/home"].contains(&found.path.as_str()) {
        return None;
    }
    if runtime.is_read_only || mounted.scenario.invocation.is_read_only {
        return Some("the root file system is read-only".to_owned());
    }
    let may = [User::WRITE, User::SEARCH].iter().all(|access| files.user.may(*access, found.node.owner));
    (!may).then(|| format!("user {} may not write in {}", files.user.uid, found.path))
}
