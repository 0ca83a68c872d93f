//! The loader's two checks after mapping: symbol versions (`dl-version.c`), then symbols (`dl-lookup.c`).

use std::rc::Rc;

use goblin::elf64::dynamic::DF_1_NOW;

use super::process::{Object, Process};
use super::trace::Fault;
use crate::elf::{Elf, Import, symbol_hash};
use crate::target::PLATFORMS;

const HIDDEN: u16 = 0x8000;

fn provider<'a>(process: &'a Process, object: &Object, file: &str) -> Option<&'a Object> {
    let (_, needed) = object.needs.iter().find(|(request, _)| request.name == file)?;
    needed.map(|needed| &*process.objects[needed])
}

pub fn missing_versions(process: &Process, first_new: usize) -> Vec<Fault> {
    let mut faults = Vec::new();
    for object in &process.objects[first_new..] {
        for need in object.elf.versions.iter().filter(|need| !need.weak) {
            let Some((file, provider)) =
                need.needed_from.as_ref().and_then(|file| Some((file, provider(process, object, file)?)))
            else {
                continue;
            };
            let mut defined = provider.elf.versions.iter().filter(|version| version.needed_from.is_none()).peekable();
            // A library that defines no versions at all only draws a warning.
            if defined.peek().is_some() && !defined.any(|version| version.name == need.name) {
                faults.push(Fault::Version {
                    object: object.path.clone(),
                    provider: provider.path.clone(),
                    needed_as: file.clone(),
                    version: need.name.clone(),
                });
            }
        }
    }
    faults
}

pub fn undefined(process: &Process, scope: &[usize], first_new: usize, lazy: bool) -> Vec<Fault> {
    let scope: Vec<&Object> = scope.iter().map(|&object| &*process.objects[object]).collect();
    let scope_key = scope.iter().fold(0u64, |key, object| key.rotate_left(7).wrapping_add(object.elf.fingerprint));
    let mut known = process.loader.bindings.0.borrow_mut();
    let mut faults = Vec::new();
    for object in &process.objects[first_new..] {
        let lazy = lazy && object.elf.flags & DF_1_NOW == 0;
        let names = known.entry((object.elf.fingerprint, scope_key, lazy)).or_insert_with(|| {
            let due = object.elf.imports.iter().filter(|import| !(lazy && import.deferrable));
            due.filter(|import| !binds(process, object, import, &scope)).map(|import| import.name.clone()).collect()
        });
        if !names.is_empty() {
            faults.push(Fault::Symbols { object: object.path.clone(), names: Rc::clone(names) });
        }
    }
    faults
}

fn binds(process: &Process, object: &Object, import: &Import, scope: &[&Object]) -> bool {
    let hash = symbol_hash(import.name.as_bytes());
    if process.libc.glibc.is_none() {
        return scope.iter().any(|other| {
            other.elf.exports_with(hash).any(|export| export.version & HIDDEN == 0) || from_host(&other.elf, import)
        });
    }
    let wanted = object.elf.version(import.version).filter(|_| import.version & !HIDDEN > 1);
    let named = wanted.and_then(|wanted| provider(process, object, wanted.needed_from.as_ref()?));
    if named.is_some_and(|named| named.elf.from_host.is_some()) {
        return true;
    }
    let Some(definer) = scope.iter().find(|other| {
        defines(&other.elf, hash, wanted.map(|wanted| wanted.name.as_str())) || from_host(&other.elf, import)
    }) else {
        return false;
    };
    // The very file that the version was asked of has no version table, and the loader trips an assertion.
    let aborts = named.is_some_and(|named| std::ptr::eq(named, *definer)) && !definer.elf.has_symbol_versions;
    !(aborts && process.libc.is(&PLATFORMS.glibc.aborts_without_version_table))
}

fn from_host(elf: &Elf, import: &Import) -> bool {
    elf.from_host.is_some() && elf.exports(&import.name)
}

/// glibc's `check_match`.
fn defines(elf: &Elf, hash: u64, version: Option<&str>) -> bool {
    let mut visible = 0;
    for export in elf.exports_with(hash) {
        let index = export.version & !HIDDEN;
        let hidden = export.version & HIDDEN != 0;
        let matches = match version {
            Some(wanted) => elf.version(index).filter(|_| index > 1).map_or(!hidden, |defined| defined.name == wanted),
            None => index <= 2,
        };
        if matches {
            return true;
        }
        visible += usize::from(!hidden);
    }
    version.is_none() && visible == 1
}
