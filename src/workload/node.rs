//! Values that remember where they are written, so that a pod which an operator puts together from several objects
//! still points at their lines.

use std::borrow::Cow;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::Value;

use super::Spot;

/// What a value costs beside its text.
const VALUE_SIZE: usize = 150;
/// The lists that a strategic merge patch merges by `name`. It replaces any other, but for `volumeMounts`.
const NAMED_LISTS: [&str; 13] = [
    "containers",
    "initContainers",
    "ephemeralContainers",
    "sidecars",
    "env",
    "volumes",
    "imagePullSecrets",
    "resourceClaims",
    "claims",
    "replicatedJobs",
    "templates",
    "parameters",
    "volumeClaimTemplates",
];

#[derive(Clone, Debug, Default)]
pub enum Node<'a> {
    /// Kubernetes takes a key with no value as absent, and charts leave many.
    #[default]
    Absent,
    Written(&'a Value, Spot),
    /// A scalar that is not in the input as it stands, with what it was made from.
    Made(Value, Option<Spot>),
    List(Vec<Node<'a>>),
    Map(IndexMap<String, Node<'a>>),
}

impl<'a> Node<'a> {
    pub fn written(value: &'a Value, at: Spot) -> Self {
        if value.is_null() { Self::Absent } else { Self::Written(value, at) }
    }

    pub fn made(value: impl Into<Value>, from: Option<&Spot>) -> Self {
        match value.into() {
            Value::Null => Self::Absent,
            Value::Array(items) => Self::list(items.into_iter().map(|item| Self::made(item, from))),
            Value::Object(fields) => Self::map(fields.into_iter().map(|(key, value)| (key, Self::made(value, from)))),
            scalar => Self::Made(scalar, from.cloned()),
        }
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().filter(Self::exists).collect())
    }

    pub fn map<Key: Into<String>>(fields: impl IntoIterator<Item = (Key, Self)>) -> Self {
        Self::Map(fields.into_iter().filter(|(_, it)| it.exists()).map(|(key, it)| (key.into(), it)).collect())
    }

    pub fn exists(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    pub fn is_map(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Written(Value::Object(_), _))
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::List(_) | Self::Written(Value::Array(_), _))
    }

    /// Where it, or else the first of its parts, is written.
    pub fn spot(&self) -> Option<&Spot> {
        match self {
            Self::Absent => None,
            Self::Written(_, at) => Some(at),
            Self::Made(_, at) => at.as_ref(),
            Self::List(items) => items.iter().find_map(Self::spot),
            Self::Map(fields) => fields.values().find_map(Self::spot),
        }
    }

    pub fn key(&self, key: &str) -> Self {
        match self {
            Self::Written(value, at) => value.get(key).map_or(Self::Absent, |it| Self::written(it, at.below(key))),
            Self::Map(fields) => fields.get(key).cloned().unwrap_or_default(),
            _ => Self::Absent,
        }
    }

    /// `path` is keys joined by dots.
    pub fn get(&self, path: &str) -> Self {
        match (self, path.split_once('.')) {
            (_, None) => self.key(path),
            (Self::Map(fields), Some((first, rest))) => fields.get(first).map_or(Self::Absent, |it| it.get(rest)),
            (_, Some((first, rest))) => self.key(first).get(rest),
        }
    }

    /// `None` for an empty one too. People also write a string as a bare number or `true`.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        let value = match self {
            Self::Written(value, _) => *value,
            Self::Made(value, _) => value,
            _ => return None,
        };
        match value {
            Value::String(text) => Some(text.into()).filter(|text: &Cow<str>| !text.is_empty()),
            Value::Bool(_) | Value::Number(_) => Some(value.to_string().into()),
            _ => None,
        }
    }

    pub fn text_at(&self, path: &str) -> Option<String> {
        self.get(path).text().map(Cow::into_owned)
    }

    pub fn is(&self, path: &str, text: &str) -> bool {
        self.get(path).text().is_some_and(|own| own == text)
    }

    /// A placeholder such as `${NUM_NODES}` stands for more than one.
    pub fn count(&self, path: &str) -> Option<u64> {
        self.get(path).text().map(|text| text.parse().unwrap_or(2))
    }

    /// What is no list counts as its only item, so that it is refused where it is read and not lost here.
    pub fn items(&self) -> Vec<Self> {
        match self {
            Self::Absent => Vec::new(),
            Self::List(items) => items.clone(),
            Self::Written(Value::Array(items), at) => {
                items.iter().enumerate().map(|(number, item)| Self::written(item, at.below(number))).collect()
            }
            other => vec![other.clone()],
        }
    }

    pub fn fields(&self) -> IndexMap<String, Self> {
        match self {
            Self::Map(fields) => fields.clone(),
            Self::Written(Value::Object(fields), at) => fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.clone(), Self::Written(value, at.below(key))))
                .collect(),
            _ => IndexMap::new(),
        }
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_empty() { other } else { self }
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::List(items) => items.is_empty(),
            Self::Map(fields) => fields.is_empty(),
            Self::Written(Value::Array(items), _) => items.is_empty(),
            Self::Written(Value::Object(fields), _) => fields.is_empty(),
            scalar => scalar.text().is_none(),
        }
    }

    pub fn pick(&self, keys: &[&str]) -> Self {
        Self::map(keys.iter().map(|key| (*key, self.key(key))))
    }

    /// An absent `value` changes nothing.
    pub fn with(self, path: &str, value: Self) -> Self {
        if !value.exists() {
            return self;
        }
        let mut fields = if let Self::Map(fields) = self { fields } else { self.fields() };
        let (key, rest) = path.split_once('.').map_or((path, None), |(key, rest)| (key, Some(rest)));
        let old = fields.entry(key.to_owned()).or_default();
        *old = match rest {
            Some(rest) => std::mem::take(old).with(rest, value),
            None => value,
        };
        Self::Map(fields)
    }

    /// With more items at the end of the list at `path`.
    pub fn adding(self, path: &str, more: impl IntoIterator<Item = Self>) -> Self {
        let items = Self::list(self.get(path).items().into_iter().chain(more));
        if items.is_empty() { self } else { self.with(path, items) }
    }

    /// With each item of the list at `path` changed.
    pub fn changing(self, path: &str, change: impl FnMut(Self) -> Self) -> Self {
        let list = self.get(path);
        if list.exists() { self.with(path, Self::list(list.items().into_iter().map(change))) } else { self }
    }

    /// With these variables in its `env`. One of the same name is replaced where it stands.
    pub fn setting(self, variables: &Self) -> Self {
        let all = self.get("env").items().into_iter().chain(variables.items());
        let by_name: IndexMap<_, _> = all.map(|variable| (variable.text_at("name"), variable)).collect();
        if by_name.is_empty() { self } else { self.with("env", Self::list(by_name.into_values())) }
    }

    /// As by a strategic merge patch.
    pub fn patched(self, patch: Self) -> Self {
        // Go leaves what is empty out of a patch.
        if patch.is_empty() && self.exists() {
            return self;
        }
        if !self.is_map() || !patch.is_map() || patch.is("$patch", "replace") {
            return patch;
        }
        let mut fields = if let Self::Map(fields) = self { fields } else { self.fields() };
        for (key, new) in patch.fields().into_iter().filter(|(key, _)| !key.starts_with('$')) {
            let old = fields.get_mut(&key).map(std::mem::take).unwrap_or_default();
            let merged = match key.as_str() {
                "volumeMounts" => merged_list(&old, &new, "mountPath", Self::patched),
                // Either has one source, so the new one stands alone.
                "env" | "volumes" => merged_list(&old, &new, "name", |_, new| new),
                key if NAMED_LISTS.contains(&key) => merged_list(&old, &new, "name", Self::patched),
                _ => old.patched(new),
            };
            fields.insert(key, merged);
        }
        Self::map(fields)
    }

    /// With each string replaced for which `change` gives another.
    pub fn rewritten(&self, change: &mut dyn FnMut(&str) -> Option<String>) -> Self {
        self.rewriting(change).unwrap_or_else(|| self.clone())
    }

    fn rewriting(&self, change: &mut dyn FnMut(&str) -> Option<String>) -> Option<Self> {
        let mut is_changed = false;
        let mut part = |old: Self, change: &mut dyn FnMut(&str) -> Option<String>| {
            old.rewriting(change).inspect(|_| is_changed = true).unwrap_or(old)
        };
        let new = if self.is_list() {
            Self::List(self.items().into_iter().map(|item| part(item, change)).collect())
        } else if self.is_map() {
            Self::Map(self.fields().into_iter().map(|(key, value)| (key, part(value, change))).collect())
        } else {
            return Some(Self::Made(change(&self.text()?)?.into(), self.spot().cloned()));
        };
        is_changed.then_some(new)
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Absent => Value::Null,
            Self::Written(value, _) => without_nulls(value),
            Self::Made(value, _) => value.clone(),
            Self::List(items) => items.iter().map(Self::to_value).collect(),
            Self::Map(fields) => fields.iter().map(|(key, value)| (key, value.to_value())).collect(),
        }
    }

    /// About the memory that a copy of it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Written(value, _) => size(value),
            Self::Made(value, _) => size(value),
            Self::List(items) => items.iter().map(Self::size).sum::<usize>() + VALUE_SIZE,
            Self::Map(fields) => fields.iter().map(|(key, value)| key.len() + value.size()).sum::<usize>() + VALUE_SIZE,
        }
    }

    /// Where each of its parts is written, by the part's pointer.
    pub fn origins(&self, pointer: &Spot, origins: &mut BTreeMap<String, Spot>) {
        origins.extend(self.spot().map(|at| (pointer.pointer.clone(), at.clone())));
        match self {
            Self::List(items) => items.iter().enumerate().for_each(|(at, it)| it.origins(&pointer.below(at), origins)),
            Self::Map(fields) => fields.iter().for_each(|(key, value)| value.origins(&pointer.below(key), origins)),
            _ => {}
        }
    }
}

/// In the order of Kubernetes, which decides what a `$(NAME)` sees: an item that only the patch has comes before
/// those that only the old list has.
fn merged_list<'a>(old: &Node<'a>, new: &Node<'a>, key: &str, merge: fn(Node<'a>, Node<'a>) -> Node<'a>) -> Node<'a> {
    if !old.is_list() || !new.is_list() {
        return old.clone().patched(new.clone());
    }
    let keyed = |list: &Node<'a>| -> IndexMap<_, _> {
        list.items().into_iter().map(|item| (item.text_at(key).unwrap_or_default(), item)).collect()
    };
    let old = keyed(old);
    let new = keyed(new);
    let mut untouched = old.iter().enumerate().filter(|(_, (name, _))| !new.contains_key(*name)).peekable();
    let mut merged = Vec::new();
    for (name, item) in &new {
        let was = old.get_full(name);
        while let Some((_, (_, earlier))) = untouched.next_if(|(at, _)| was.is_some_and(|(own, ..)| *at < own)) {
            merged.push(earlier.clone());
        }
        if !item.is("$patch", "delete") {
            merged.push(merge(was.map(|(.., it)| it.clone()).unwrap_or_default(), item.clone()));
        }
    }
    Node::list(merged.into_iter().chain(untouched.map(|(_, (_, item))| item.clone())))
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, inner)| !inner.is_null())
            .map(|(key, inner)| (key, without_nulls(inner)))
            .collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}

fn size(value: &Value) -> usize {
    VALUE_SIZE
        + match value {
            Value::Object(fields) => fields.iter().map(|(key, inner)| key.len() + size(inner)).sum(),
            Value::Array(items) => items.iter().map(size).sum(),
            Value::String(text) => text.len(),
            _ => 0,
        }
}
