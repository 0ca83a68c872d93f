//! A shell's variables, each of which may have several possible values.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::text::{covering, is_known, outside, unknown};
use crate::base::doubt::Doubt;
use crate::launch::set_by::SetBy;
use crate::loader::{Environment, Names, Unsure};

const ALTERNATIVE_LIMIT: usize = 8;
/// Text that imglint cannot see is taken to leave these alone. Otherwise no later line could be followed.
const TAKEN_AS_KEPT: [&str; 3] = ["HOME", "PWD", "IFS"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Value {
    #[default]
    Unset,
    Text(String),
    Array(BTreeMap<i64, String>),
    Map(BTreeMap<String, String>),
    /// It may be unset, or an array of any size.
    Anything,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Attribute {
    #[default]
    None,
    Integer,
    Lower,
    Upper,
    /// It holds the name of the variable that it stands for.
    Reference,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variable {
    pub value: Value,
    pub is_exported: bool,
    pub is_readonly: bool,
    pub attribute: Attribute,
    /// Something unseen may have changed or exported it. The value is then only a guess, until it is assigned again.
    pub doubt: Option<Rc<Doubt>>,
    pub is_assigned_since: bool,
    pub source: Source,
}

/// What set a variable. It is there for evidence, so it makes no two variables differ.
#[derive(Clone, Debug, Default, Eq)]
pub struct Source(pub Option<SetBy>);

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What a variable is on each of the ways that were merged. It is never empty.
pub type Slot = Rc<[Variable]>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Variables {
    slots: Rc<BTreeMap<Rc<str>, Slot>>,
    /// Why a name with this start may be set, although it has no slot.
    open: Rc<BTreeMap<String, Rc<Doubt>>>,
}

impl Value {
    pub fn array(items: impl IntoIterator<Item = String>) -> Self {
        Self::Array((0..).zip(items).collect())
    }

    /// What `$name` gives.
    pub fn scalar(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Array(items) => items.get(&0).map(String::as_str),
            Self::Map(items) => items.get("0").map(String::as_str),
            Self::Unset | Self::Anything => None,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Array(items) => items.values().map(|item| item.len() + 8).sum(),
            Self::Map(items) => items.iter().map(|(key, item)| key.len() + item.len()).sum(),
            Self::Unset | Self::Anything => 0,
        }
    }
}

impl Variable {
    pub fn text(text: impl Into<String>) -> Self {
        Self { value: Value::Text(text.into()), ..Self::default() }
    }

    pub fn exported(text: impl Into<String>, source: Option<SetBy>) -> Self {
        Self { is_exported: true, source: Source(source), ..Self::text(text) }
    }

    /// What a script finds in it.
    pub fn seen(&self) -> Value {
        if self.doubt.is_some() && !self.is_assigned_since { Value::Anything } else { self.value.clone() }
    }

    /// What a new program finds. Arrays are never passed on.
    fn passed_on(&self) -> Self {
        let is_passed = self.is_exported && matches!(self.value, Value::Text(_) | Value::Anything);
        Self {
            value: if is_passed { self.value.clone() } else { Value::Unset },
            is_exported: is_passed,
            doubt: self.doubt.clone().filter(|_| !(self.is_assigned_since && self.is_exported)),
            source: self.source.clone(),
            ..Self::default()
        }
    }

    fn covering(&self, other: &Self, why: &Rc<Doubt>) -> Self {
        let value = match (&self.value, &other.value) {
            (Value::Text(a), Value::Text(b)) => Value::Text(covering(a, b)),
            (a, b) if a == b => a.clone(),
            _ => Value::Anything,
        };
        let export_differs = self.is_exported != other.is_exported;
        let is_sure = |it: &Self| it.doubt.is_none() || it.is_assigned_since;
        let doubt = self.doubt.clone().or(other.doubt.clone()).or(export_differs.then(|| Rc::clone(why)));
        Self {
            value,
            is_exported: self.is_exported && other.is_exported,
            is_assigned_since: doubt.is_some() && is_sure(self) && is_sure(other),
            doubt,
            source: if self.source.0.is_some() { self.source.clone() } else { other.source.clone() },
            ..self.clone()
        }
    }
}

impl Variables {
    pub fn of(env: &Environment, source_of: impl Fn(&str) -> Option<SetBy>) -> Self {
        let mut variables = Self::default();
        let doubts: Vec<Rc<Doubt>> = env.unsure.iter().map(|unsure| Rc::new(unsure.doubt.clone())).collect();
        let listed = env.unsure.iter().flat_map(|unsure| match &unsure.names {
            Names::Only(names) | Names::Starting { except: names, .. } => names,
        });
        for name in env.keys().chain(listed) {
            let doubt = env.unsure.iter().position(|unsure| unsure.covers(name)).map(|at| Rc::clone(&doubts[at]));
            let variable = env.get(name).map(|value| Variable::exported(value, source_of(name)));
            let doubt = doubt.filter(|_| !TAKEN_AS_KEPT.contains(&name.as_str()));
            variables.put(name, Variable { doubt, ..variable.unwrap_or_default() });
        }
        for (unsure, doubt) in env.unsure.iter().zip(doubts) {
            if let Names::Starting { prefix, .. } = &unsure.names {
                Rc::make_mut(&mut variables.open).entry(prefix.clone()).or_insert(doubt);
            }
        }
        variables
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.slots.keys().map(|name| &**name)
    }

    pub fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn slot(&self, name: &str) -> Slot {
        self.slots.get(name).cloned().unwrap_or_else(|| {
            let open = self.open.iter().find(|(prefix, _)| name.starts_with(*prefix) && !TAKEN_AS_KEPT.contains(&name));
            Rc::new([Variable { doubt: open.map(|(_, doubt)| Rc::clone(doubt)), ..Variable::default() }])
        })
    }

    pub fn put(&mut self, name: &str, variable: Variable) {
        self.put_slot(name, Rc::new([variable]));
    }

    pub fn put_slot(&mut self, name: &str, slot: Slot) {
        // Ways that differ only in having once set a variable should merge.
        if *slot == [Variable::default()] && !self.is_open() {
            Rc::make_mut(&mut self.slots).remove(name);
        } else {
            Rc::make_mut(&mut self.slots).insert(name.into(), slot);
        }
    }

    /// The likeliest value, for the shell's own use.
    pub fn guess(&self, name: &str) -> Option<&str> {
        self.slots.get(name)?[0].value.scalar()
    }

    fn map(&self, change: impl Fn(&str, &Variable) -> Variable) -> Self {
        let mut changed = Self { slots: Rc::default(), open: Rc::clone(&self.open) };
        for (name, slot) in self.slots.iter() {
            changed.put_slot(name, distinct(slot.iter().map(|variable| change(name, variable))).into());
        }
        changed
    }

    /// Any variable may have been changed.
    pub fn taint(&mut self, doubt: Doubt) {
        let doubt = Rc::new(doubt);
        Rc::make_mut(&mut self.open).entry(String::new()).or_insert_with(|| Rc::clone(&doubt));
        *self = self.map(|name, variable| match variable.is_readonly || TAKEN_AS_KEPT.contains(&name) {
            true => variable.clone(),
            false => {
                let earlier = variable.doubt.clone().filter(|_| !variable.is_assigned_since);
                Variable { doubt: earlier.or(Some(Rc::clone(&doubt))), is_assigned_since: false, ..variable.clone() }
            }
        });
    }

    pub fn passed_on(&self) -> Self {
        self.map(|_, variable| variable.passed_on())
    }

    /// Only those that `keep` accepts. Whatever may be set unseen is dropped too.
    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self { open: Rc::default(), ..self.with_only(keep) }
    }

    /// Sets those of `other`'s variables that are `wanted`. With `takes_unseen`, also those that it may have unseen.
    pub fn take_from(&mut self, other: &Self, wanted: impl Fn(&str) -> bool, takes_unseen: bool) {
        for doubt in other.open.values().filter(|_| takes_unseen) {
            self.taint(Doubt::clone(doubt));
        }
        for (name, slot) in other.slots.iter().filter(|(name, slot)| wanted(name) && ***slot != [Variable::default()]) {
            self.put_slot(name, Rc::clone(slot));
        }
    }

    /// For comparing some of the variables.
    pub fn with_only(&self, keep: impl Fn(&str) -> bool) -> Self {
        let kept =
            self.slots.iter().filter(|(name, _)| keep(name)).map(|(name, slot)| (Rc::clone(name), Rc::clone(slot)));
        Self { slots: Rc::new(kept.collect()), open: Rc::clone(&self.open) }
    }

    /// The names that have more than one possible value.
    pub fn undecided(&self) -> impl Iterator<Item = (&str, &Slot)> {
        self.slots.iter().filter(|(_, slot)| slot.len() > 1).map(|(name, slot)| (&**name, slot))
    }

    /// Each variable may be as in either. With `widens` no alternatives are kept, so that a loop comes to rest.
    pub fn joined(&self, other: &Self, widens: bool, why: &Rc<Doubt>) -> Self {
        let mut joined = self.clone();
        if self.open != other.open {
            Rc::make_mut(&mut joined.open)
                .extend(other.open.iter().map(|(prefix, it)| (prefix.clone(), Rc::clone(it))));
            Rc::make_mut(&mut joined.open).extend(self.open.iter().map(|(prefix, it)| (prefix.clone(), Rc::clone(it))));
        }
        for name in self.names().chain(other.names()).collect::<BTreeSet<_>>() {
            let own = self.slot(name);
            let theirs = other.slot(name);
            if own == theirs {
                continue;
            }
            let mut all = distinct(own.iter().chain(theirs.iter()).cloned());
            if widens || all.len() > ALTERNATIVE_LIMIT {
                all = Vec::from_iter(all.into_iter().reduce(|a, b| a.covering(&b, why)));
            }
            joined.put_slot(name, all.into());
        }
        joined
    }

    /// What a program gets, and the source of each value. A variable with alternatives is unsure, for the reason `why`.
    pub fn environment(&self, why: &Doubt) -> (Environment, BTreeMap<String, SetBy>) {
        let passed = self.passed_on();
        let mut env = Environment::default();
        let mut sources = BTreeMap::new();
        let mut unsure = BTreeMap::<Doubt, BTreeSet<String>>::new();
        for (name, slot) in passed.slots.iter() {
            let variable = &slot[0];
            let value =
                if variable.value == Value::Anything { Some(unknown()) } else { variable.value.scalar().map(outside) };
            let source = variable.source.0.as_ref().filter(|_| value.is_some());
            if let Some(source) = source
                .filter(|source| matches!(source, SetBy::Script { .. }) && !value.as_deref().is_some_and(is_known))
            {
                let doubt = Doubt::new(format!("{source} gives {name} a value that is not in the image"));
                env.unknown
                    .insert(name.to_string(), doubt.help(format!("use --launch direct, and --env {name}=VALUE")));
            }
            sources.extend(source.map(|source| (name.to_string(), source.clone())));
            env.extend(value.map(|value| (name.to_string(), value)));
            let may_be_unset = slot.len() > 1 || variable.value == Value::Anything;
            if let Some(doubt) = variable.doubt.as_deref().or(may_be_unset.then_some(why)) {
                unsure.entry(doubt.clone()).or_default().insert(name.to_string());
            }
        }
        env.unsure.extend(unsure.into_iter().map(|(doubt, names)| Unsure { doubt, names: Names::Only(names) }));
        env.unsure.extend(self.open.iter().map(|(prefix, doubt)| Unsure {
            doubt: Doubt::clone(doubt),
            names: Names::Starting { prefix: prefix.clone(), except: passed.names().map(str::to_owned).collect() },
        }));
        (env, sources)
    }
}

fn distinct(variables: impl Iterator<Item = Variable>) -> Vec<Variable> {
    let mut kept = Vec::new();
    for variable in variables {
        if !kept.contains(&variable) {
            kept.push(variable);
        }
    }
    kept
}
