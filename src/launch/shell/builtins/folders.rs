//! `cd`, `pwd`, `pushd` and `popd`.

use crate::base::path;
use crate::launch::shell::disk::Sight;
use crate::launch::shell::options::parse;
use crate::launch::shell::state::Status;
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{flat, is_known, is_mark, unknown};
use crate::rootfs::{Kind, User};

pub fn cd(step: &mut Step, arguments: &[String]) -> Status {
    let Some(options) = parse("+LPe", arguments) else { return step.complain() };
    let goes_back = options.operands.first().is_some_and(|folder| folder == "-");
    let folder = match &options.operands[..] {
        [] => step.text_of("HOME"),
        [_] if goes_back => step.text_of("OLDPWD"),
        [_, _, ..] if step.state.is_bash() => return step.complain(),
        [folder, ..] => flat(folder),
    };
    let status = enter(step, &folder, options.has('P'));
    if goes_back && status == Status::OK { pwd(step, false) } else { status }
}

fn enter(step: &mut Step, folder: &str, is_physical: bool) -> Status {
    let may_use_search_path =
        !folder.starts_with(['/', '.']) && step.state.variables.guess("CDPATH").is_some_and(|it| !it.is_empty());
    let given = match step.state.absolute(if folder.is_empty() { "." } else { folder }) {
        _ if folder.starts_with(is_mark) || may_use_search_path => unknown(),
        given if !is_known(&given) && given.contains("..") => unknown(),
        given => given,
    };
    let logical = if given.starts_with('/') { path::clean(&given) } else { given.clone() };
    // dash takes `..` off the name before it looks.
    let given = if step.state.is_bash() || is_physical { given } else { logical.clone() };
    let entered = match step.look(&given) {
        Sight::There(found)
            if found.node.kind != Kind::Folder || !step.state.process.user.may(User::SEARCH, found.node.owner) =>
        {
            None
        }
        Sight::There(found) if is_physical || step.look(&logical) == Sight::Absent => Some(found.path),
        Sight::There(_) => Some(logical),
        Sight::Absent if !step.state.world.disk.has_run_unknown => None,
        Sight::Absent => {
            let why = format!("{logical} is not in the image, and a program may have made it");
            step.destination(&logical).into_iter().for_each(|real| step.disk().forget(&real, &why));
            step.decide(None).then_some(logical)
        }
        Sight::Unknown => step.decide_about("-d", &logical).then_some(logical),
    };
    let Some(entered) = entered else { return step.complain() };
    let left = std::mem::replace(&mut step.state.process_mut().folder, entered.clone());
    step.set("OLDPWD", &left);
    step.set("PWD", &entered);
    Status::OK
}

pub fn pwd(step: &mut Step, is_physical: bool) -> Status {
    let logical = step.state.process.folder.clone();
    let folder = match step.look(&logical) {
        _ if !is_physical => logical,
        Sight::There(found) => found.path,
        _ => unknown(),
    };
    step.print(&format!("{folder}\n"));
    Status::OK
}

pub fn push_or_pop(step: &mut Step, pushes: bool, arguments: &[String]) -> Status {
    let here = step.state.process.folder.clone();
    let folder = match arguments {
        [folder] if pushes && !folder.starts_with(['+', '-']) => flat(folder),
        [] => match step.state.process_mut().folder_stack.pop() {
            Some(folder) => folder,
            None => return step.complain(),
        },
        _ => unknown(),
    };
    let status = enter(step, &folder, false);
    if status == Status::OK {
        step.state.process_mut().folder_stack.extend(pushes.then_some(here));
        step.print(&format!("{}\n", unknown()));
    }
    status
}
