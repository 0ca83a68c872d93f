//! Whether an environment's own `python` starts.

use crate::base::path;
use crate::elf::Binary;
use crate::loader::{Load, Process};
use crate::rootfs::{Kind, Miss};
use crate::stack::Stack;

pub enum InterpreterFault {
    /// A venv has a `bin` folder, and no Python in it.
    Absent,
    Dangles {
        target: String,
    },
    /// It is damaged, or built for another machine.
    Unusable,
    /// The program that must load it, such as glibc's `ld.so`.
    LoaderMissing(String),
    Unloadable(Box<Load>),
    /// It is this Python, which does not look in the environment's folder of packages.
    OtherVersion(String),
}

/// With the path of the interpreter that was judged.
pub fn interpreter_fault(stack: &Stack) -> Option<(String, InterpreterFault)> {
    let python = stack.python.as_ref()?;
    let files = stack.files();
    let in_bin = |name: &str| path::join(&python.prefix, &format!("bin/{name}"));
    let is_venv = files.exists(&path::join(&python.prefix, "pyvenv.cfg"));
    let is_default = python.name == python.prefix;
    let names = if is_default { vec!["python", "python3", &python.version] } else { vec![python.version.as_str()] };
    let Some((program, link)) =
        names.into_iter().map(in_bin).find_map(|it| Some((it.clone(), files.resolve_link(&it).ok()?)))
    else {
        return (is_venv && is_default && files.is_folder(&in_bin("")))
            .then(|| (in_bin("python"), InterpreterFault::Absent));
    };
    let fault = match (files.resolve(&program), link.node.kind) {
        (Err(Miss::Absent | Miss::Loop | Miss::NotAFolder), Kind::Symlink(_)) => {
            let target = last_link(stack, &program);
            (!stack.mounted.is_host_path(&target)).then_some(InterpreterFault::Dangles { target })?
        }
        (Err(_), _) => return None,
        (Ok(found), _) => match files.binary(&found)? {
            Binary::Script { .. } => return None,
            Binary::Elf(elf) if elf.machine == stack.mounted.view.machine.elf_machine => {
                let start = Process::start(&stack.mounted.loader, Some(&program), &stack.env);
                let name = path::file_name(&found.path);
                let is_other =
                    name.starts_with("python3.") && python.version.contains('.') && !name.starts_with(&python.version);
                match elf.interpreter.clone().filter(|loader| !files.exists(loader)) {
                    Some(loader) => InterpreterFault::LoaderMissing(loader),
                    None if !start.is_ok() => InterpreterFault::Unloadable(Box::new(start)),
                    None => (is_venv && is_other).then(|| InterpreterFault::OtherVersion(name.to_owned()))?,
                }
            }
            _ => InterpreterFault::Unusable,
        },
    };
    Some((program, fault))
}

/// Where a chain of links ends. A loop is left after a few turns.
fn last_link(stack: &Stack, link: &str) -> String {
    let next = |link: &String| match stack.files().resolve_link(link).ok()?.node.kind {
        Kind::Symlink(target) if target.starts_with('/') => Some(target),
        Kind::Symlink(target) => Some(path::clean(&path::join(path::parent(link), &target))),
        _ => None,
    };
    std::iter::successors(Some(link.to_owned()), next).take(8).last().unwrap_or_default()
}
