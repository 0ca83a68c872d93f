//! `export`, `declare`, `local`, `readonly` and `unset`.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::launch::shell::assignment::{Given, Setting};
use crate::launch::shell::options::parse;
use crate::launch::shell::state::Status;
use crate::launch::shell::step::Step;
use crate::launch::shell::syntax::is_name;
use crate::launch::shell::text::{is_known, is_spread, unknown};
use crate::launch::shell::variables::{Attribute, Value, Variable};

/// The letters that follow `-`, and those that follow `+`.
#[derive(Default)]
struct Flags {
    on: String,
    off: String,
}

pub fn declare(step: &mut Step, builtin: &str, arguments: &[String], settings: &[Setting]) -> Status {
    let count = arguments.iter().take_while(|word| word.starts_with(['-', '+'])).count();
    let mut flags = Flags::default();
    for word in &arguments[..count] {
        if word.starts_with('-') { &mut flags.on } else { &mut flags.off }.push_str(word[1..].trim_start_matches('-'));
    }
    let names = &arguments[count..];
    let is_in_function = step.state.process.scopes.iter().any(|scope| scope.is_function);
    if builtin == "local" && !is_in_function || !step.state.is_bash() && flags.on.contains(|flag| flag != 'p') {
        return refuse(step);
    } else if flags.on.contains(['f', 'F']) {
        return declare_functions(step, names, builtin == "export" || flags.on.contains('x'));
    } else if flags.on.contains('p') && builtin != "export" || names.is_empty() && settings.is_empty() {
        step.print(&unknown());
        let values: Vec<Value> = names.iter().map(|name| step.value(name)).collect();
        return if values.contains(&Value::Anything) {
            Status::Unknown
        } else {
            (!values.contains(&Value::Unset)).into()
        };
    }
    match builtin {
        "export" if flags.on.contains('n') => flags = Flags { on: String::new(), off: "x".into() },
        "export" => flags.on.push_str("xg"),
        "readonly" => flags.on.push_str("rg"),
        _ => {}
    }
    let is_local = is_in_function && builtin != "export" && !flags.on.contains('g');
    let is_global = ["declare", "typeset"].contains(&builtin) && flags.on.contains('g');
    let mut status = Status::OK;
    for setting in settings.iter().cloned().chain(names.iter().map(|word| Setting::spelled(word))) {
        let is_kept =
            flags.on.contains(['x', 'r']) && outlives_command(step, &setting.name, is_in_function && !is_local);
        let is_local = is_local && !is_kept;
        let declared = |step: &mut Step| declare_one(step, &setting, &flags, is_local);
        if !is_known(&setting.name) {
            step.taint("exports names that are not in the image");
            status = Status::Unknown;
        } else if !is_name(&setting.name)
            || !if is_global { outermost(step, &setting.name, declared) } else { declared(step) }
        {
            status = refuse(step);
        }
    }
    status
}

fn refuse(step: &mut Step) -> Status {
    if step.state.is_bash() { Status::Code(1) } else { step.die() }
}

/// In `NAME=value command` the variable is the command's alone, but bash keeps one that a function exports. Elsewhere
/// that depends on the command.
fn outlives_command(step: &mut Step, name: &str, is_sure: bool) -> bool {
    let scopes = &step.state.process.scopes;
    let innermost = scopes.iter().rposition(|scope| scope.hidden.contains_key(name));
    let Some(at) = innermost.filter(|at| step.state.is_bash() && !scopes[*at].is_function) else { return false };
    step.decide(is_sure.then_some(true)) && step.state.process_mut().scopes[at].hidden.remove(name).is_some()
}

/// Runs `work` on the global variable, even if a local one hides it.
fn outermost(step: &mut Step, name: &str, work: impl FnOnce(&mut Step) -> bool) -> bool {
    let swap = |step: &mut Step| {
        let visible = step.state.variables.slot(name);
        let hidden = step.state.process_mut().scopes.iter_mut().find_map(|scope| scope.hidden.get_mut(name));
        hidden
            .map(|hidden| std::mem::replace(hidden, visible))
            .into_iter()
            .for_each(|slot| step.state.variables.put_slot(name, slot));
    };
    swap(step);
    let result = work(step);
    swap(step);
    result
}

fn declare_one(step: &mut Step, setting: &Setting, flags: &Flags, is_local: bool) -> bool {
    let name = &setting.name;
    if is_local {
        let outer = step.variable(name);
        if outer.is_readonly {
            return false;
        } else if step.hide(name, true) && step.state.is_bash() {
            step.state.variables.put(name, Variable { is_exported: outer.is_exported, ..Variable::default() });
        }
    }
    if let (true, Given::Scalar(target)) = (flags.on.contains('n'), &setting.value) {
        step.state.variables.put(name, Variable { attribute: Attribute::Reference, ..Variable::text(target) });
        return true;
    }
    let attributes =
        [('i', Attribute::Integer), ('l', Attribute::Lower), ('u', Attribute::Upper), ('n', Attribute::Reference)];
    step.change(name, |variable| {
        for (flag, attribute) in attributes {
            if flags.on.contains(flag) || flags.off.contains(flag) && variable.attribute == attribute {
                variable.attribute = if flags.on.contains(flag) { attribute } else { Attribute::None };
            }
        }
        match variable.seen() {
            Value::Array(_) | Value::Map(_) => {}
            _ if flags.on.contains('A') => variable.value = Value::Map(BTreeMap::new()),
            old @ (Value::Unset | Value::Text(_)) if flags.on.contains('a') => {
                variable.value = Value::array(old.scalar().map(str::to_owned))
            }
            _ => {}
        }
        variable.is_assigned_since |= flags.on.contains('A') && variable.doubt.is_some();
    });
    let is_assigned = step.assign(setting);
    step.change(name, |variable| {
        variable.is_exported = flags.on.contains('x') || variable.is_exported && !flags.off.contains('x');
        variable.is_readonly |= flags.on.contains('r');
    });
    is_assigned
}

fn declare_functions(step: &mut Step, names: &[String], exports: bool) -> Status {
    if !exports {
        step.print(&unknown());
    }
    for (name, function) in Rc::make_mut(&mut step.state.process_mut().functions) {
        function.is_exported |= exports && names.contains(name);
    }
    names.iter().all(|name| step.state.process.functions.contains_key(name)).into()
}

pub fn unset(step: &mut Step, arguments: &[String]) -> Status {
    let Some(options) = parse("+fvn", arguments) else { return refuse(step) };
    let mut status = Status::OK;
    for word in &options.operands {
        if !is_known(word) && !options.has('f') {
            status = step.taint("unsets names that are not in the image");
        } else if !step.state.is_bash() && !is_name(word) && !options.has('f') {
            return step.die();
        } else if let Some((name, key)) = word.strip_suffix(']').and_then(|word| word.split_once('[')) {
            unset_item(step, name, key);
        } else if options.has('f') || step.state.is_bash() && !options.has('v') && step.value(word) == Value::Unset {
            Rc::make_mut(&mut step.state.process_mut().functions).remove(word);
        }
        if is_name(word) && !options.has('f') {
            let name = if options.has('n') { word.clone() } else { step.resolved(word) };
            if step.variable(&name).is_readonly {
                status = refuse(step)
            } else {
                step.state.variables.put(&name, Variable::default())
            }
        }
    }
    status
}

fn unset_item(step: &mut Step, name: &str, key: &str) {
    let value = match step.value(name) {
        Value::Unset => return,
        Value::Map(mut items) if !key.contains('$') => {
            items.remove(key);
            Value::Map(items)
        }
        Value::Array(mut items) if !items.values().any(|item| is_spread(item)) => {
            let index = step
                .try_number(key)
                .flatten()
                .and_then(|index| if index == -1 { items.keys().last().copied() } else { Some(index) });
            index.filter(|index| *index >= 0).map_or(Value::Anything, |index| {
                items.remove(&index);
                Value::Array(items)
            })
        }
        _ => Value::Anything,
    };
    step.store(name, value);
}
