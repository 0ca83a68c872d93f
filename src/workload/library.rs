//! The objects that a workload may refer to: runtimes, templates, claims, queues and networks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::Value;

use super::Spot;
use super::node::Node;
use super::pools::Pools;
use crate::base::doubt::Doubt;
use crate::base::text::shortened;

#[derive(Default)]
pub struct Library {
    /// Set when its objects come from a cluster: the namespace of the workload that is read.
    pub(super) namespace: Option<String>,
    objects: Vec<(Arc<Value>, Spot)>,
    /// Places in `objects`, by kind and name.
    index: BTreeMap<String, BTreeMap<String, Vec<usize>>>,
    pools: OnceLock<Pools>,
    asked: Mutex<BTreeSet<Query>>,
    /// Objects, and parts of them, that were judged as a part of another.
    used: Mutex<BTreeSet<Spot>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Query {
    pub kind: &'static str,
    /// `None` asks for all of the kind.
    pub name: Option<String>,
    /// `None` is any, or none.
    pub namespace: Option<String>,
}

impl Library {
    pub fn of_cluster(namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..Self::default() }
    }

    pub fn add(&mut self, object: Arc<Value>, at: Spot) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let of_kind = self.index.entry(text(&object["kind"])).or_default();
        of_kind.entry(text(&object["metadata"]["name"])).or_default().push(self.objects.len());
        self.objects.push((object, at));
        self.pools.take();
    }

    /// What has been looked for since the last call, so that a caller who has a cluster can fetch it and read again.
    pub fn take_queries(&self) -> BTreeSet<Query> {
        std::mem::take(&mut locked(&self.asked))
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.objects.len()).map(|number| self.node(number))
    }

    /// An object that names no namespace may be applied to any. Of two alike, the later is applied last.
    pub(super) fn find(&self, kind: &'static str, name: &str, namespace: Option<&str>) -> Option<Node<'_>> {
        self.ask(kind, Some(name), namespace);
        let near = self.index.get(kind)?.get(name)?.iter().filter(|number| self.is_near(**number, namespace));
        near.max_by_key(|number| self.namespace_of(**number) == namespace).map(|number| self.node(*number))
    }

    pub(super) fn all(&self, kind: &'static str, namespace: Option<&str>) -> Vec<Node<'_>> {
        self.ask(kind, None, namespace);
        let of_kind = self.index.get(kind).into_iter().flat_map(BTreeMap::values).flatten();
        of_kind.filter(|number| self.is_near(**number, namespace)).map(|number| self.node(*number)).collect()
    }

    /// For an object that another refers to, and that is not here.
    pub(super) fn missing(&self, kind: &str, name: &str) -> Doubt {
        let name = shortened(name, 253);
        let doubt =
            Doubt::new(format!("the {} {name} is not {}", kind.split(',').next().unwrap_or(kind), self.place()));
        doubt.help(self.help(&format!("{kind} {name}")))
    }

    pub(super) fn place(&self) -> &'static str {
        if self.namespace.is_some() { "among the objects that imglint can read" } else { "in the input" }
    }

    /// `objects` are as `kubectl get` takes them.
    pub(super) fn help(&self, objects: &str) -> String {
        match self.namespace {
            Some(_) => "create it first, and let imglint read it with the chart's `access`".into(),
            None => format!("add the output of `kubectl get {objects} -o yaml` to the input"),
        }
    }

    pub(super) fn pools(&self) -> &Pools {
        self.pools.get_or_init(|| Pools::of(|kind| self.all(kind, None)))
    }

    pub(super) fn mark_used(&self, part: &Node) {
        locked(&self.used).extend(part.spot().cloned());
    }

    pub(super) fn forget_uses(&self) {
        locked(&self.used).clear();
    }

    pub(super) fn is_used(&self, part: &Node) -> bool {
        part.spot().is_some_and(|at| locked(&self.used).contains(at))
    }

    fn ask(&self, kind: &'static str, name: Option<&str>, namespace: Option<&str>) {
        let query = Query { kind, name: name.map(str::to_owned), namespace: namespace.map(str::to_owned) };
        locked(&self.asked).insert(query);
    }

    fn node(&self, number: usize) -> Node<'_> {
        let (object, at) = &self.objects[number];
        Node::written(object, at.clone())
    }

    fn namespace_of(&self, number: usize) -> Option<&str> {
        self.objects[number].0["metadata"]["namespace"].as_str()
    }

    fn is_near(&self, number: usize, namespace: Option<&str>) -> bool {
        self.namespace_of(number).zip(namespace).is_none_or(|(own, wanted)| own == wanted)
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
