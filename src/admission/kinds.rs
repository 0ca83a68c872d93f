//! Where the API server keeps each kind of object that a workload refers to.

use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::Value;

use crate::base::toml_file::built_in;
use crate::workload::Query;

static KINDS: LazyLock<Kinds> = LazyLock::new(|| built_in(include_str!("../../rules/cluster-kinds.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Kinds {
    kinds: Vec<Kind>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Kind {
    kind: String,
    group: String,
    versions: Vec<String>,
    resource: String,
    #[serde(default)]
    namespaced: bool,
    home: Option<String>,
}

/// The objects that a query found.
#[derive(Default)]
pub struct Found {
    pub objects: Vec<Arc<Value>>,
    pub weight: usize,
}

impl Found {
    /// `answer` is one object or a list.
    pub fn of(query: &Query, mut answer: Value, weight: usize) -> Self {
        let items = answer.get_mut("items").map(Value::take).filter(|_| query.name.is_none());
        let objects = if let Some(Value::Array(items)) = items { items } else { vec![answer] };
        let with_kind = |mut object: Value| {
            object.as_object_mut()?.insert("kind".into(), query.kind.into());
            Some(Arc::new(object))
        };
        Self { objects: objects.into_iter().filter_map(with_kind).collect(), weight }
    }
}

/// Where the answer is in each version of its API. There is none for a kind that is not looked up, or for a name that
/// no object can have.
pub fn paths(query: &Query, is_name: fn(&str) -> bool) -> Vec<String> {
    let Some(kind) = KINDS.kinds.iter().find(|known| known.kind == query.kind) else { return Vec::new() };
    let namespace = query.namespace.as_ref().or(kind.home.as_ref()).filter(|_| kind.namespaced);
    if namespace.into_iter().chain(&query.name).any(|name| !is_name(name)) {
        return Vec::new();
    }
    let within = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    let name = query.name.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
    kind.versions
        .iter()
        .map(|version| format!("apis/{}/{version}{within}/{}{name}", kind.group, kind.resource))
        .collect()
}
