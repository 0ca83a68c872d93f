//! The tools that build code for the CPU.

use super::tool::{Missing, Workshop};
use crate::base::path;

const SYSTEM_PROGRAMS: &str = "/usr/bin";

/// Triton's way: `$CC` with no fallback, or else gcc, or else clang.
pub fn c_compiler(shop: Workshop) -> Result<(), Missing> {
    compiler(shop, "a C compiler", "CC", &["gcc", "clang"], "gcc")
}

pub fn cxx_compiler(shop: Workshop) -> Result<(), Missing> {
    compiler(shop, "a C++ compiler", "CXX", &["c++"], "g++")
}

fn compiler(shop: Workshop, what: &str, variable: &str, usual: &[&str], package: &str) -> Result<(), Missing> {
    let program = match shop.variable(variable) {
        Some(named) => {
            // The C++ compiler is run by a shell, and so may come with a launcher or with flags.
            let program = if variable == "CC" { named } else { named.split(' ').next().unwrap_or_default() };
            let search = format!("{variable} is {named}, and there is no such program");
            shop.stack.which(program).ok_or_else(|| Missing::new(what, search))?
        }
        None => usual.iter().find_map(|name| shop.stack.which(name)).ok_or_else(|| {
            let search = format!("{variable} is not set, and there is no {} on PATH", usual.join(" or "));
            Missing::new(what, search).in_debian(&format!("{package} libc6-dev"))
        })?,
    };
    // Any other, such as conda's, brings its own.
    let files = shop.files();
    if files.real_path(&program).is_none_or(|real| path::parent(&real) != SYSTEM_PROGRAMS) {
        return Ok(());
    }
    let has_linker = shop.stack.which("ld").is_some() || files.exists(&path::join(SYSTEM_PROGRAMS, "ld"));
    if !has_linker {
        return Err(Missing::new("a linker", format!("{program} runs ld, which is not there")).in_debian("binutils"));
    }
    let search = format!("{program} is there, and /usr/include/stdlib.h is not");
    let lacks_headers = || Missing::new("the C library's headers", search).in_debian("libc6-dev");
    files.exists("/usr/include/stdlib.h").then_some(()).ok_or_else(lacks_headers)
}

/// They are the base interpreter's, and not the venv's.
pub fn python_headers(shop: Workshop) -> Result<(), Missing> {
    let files = shop.files();
    let Some(version) = &shop.packages.python_version else { return Ok(()) };
    let config = files.text(&path::join(&shop.python.prefix, "pyvenv.cfg")).unwrap_or_default();
    let home = config.lines().filter_map(|line| line.split_once('=')).find(|(name, _)| name.trim() == "home");
    let program = shop.python.interpreter.as_ref().and_then(|it| files.real_path(it)).unwrap_or_default();
    let bins = [path::parent(&program)].into_iter().chain(home.map(|(_, folder)| folder.trim()));
    let own: Vec<String> = bins.map(|bin| path::join(path::parent(bin), &format!("include/python{version}"))).collect();
    let lists = ["CPATH", "C_INCLUDE_PATH"].into_iter().filter_map(|name| shop.stack.env.get(name));
    let mut folders = own.iter().map(String::as_str).chain(lists.flat_map(|list| list.split(':')));
    if folders.any(|folder| files.exists(&path::join(folder, "Python.h"))) {
        return Ok(());
    }
    let missing = Missing::new("Python.h", format!("there is no {}/Python.h", own[0]));
    let is_debians = path::parent(&program) == SYSTEM_PROGRAMS;
    Err(if is_debians { missing.in_debian(&format!("python{version}-dev")) } else { missing })
}

pub fn ninja(shop: Workshop) -> Result<(), Missing> {
    let missing = || Missing::new("ninja", "there is no ninja on PATH").in_debian("ninja-build");
    shop.stack.which("ninja").map(drop).ok_or_else(missing)
}
