//! The objects in manifests as people and `helm template` write them.

use std::collections::BTreeMap;
use std::io::Read;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::library::Library;
use super::reader::TEMPLATES_LIMIT;
use super::store::{Store, StoreKind, Stores};
use super::template::Workload;
use super::yaml::{self, SIZE_LIMIT, Yaml};
use super::{Container, Malformed, Spot, kinds};
use crate::base::explained::helped;

/// Those of one kind and name, each with its namespace.
type Namesakes = Vec<(Option<String>, Arc<Store>)>;

#[derive(Default)]
pub struct Manifests {
    /// Each with its name and its text.
    pub(super) files: Vec<(String, Rc<str>)>,
    /// Each with its file's place.
    pub(super) documents: Vec<(usize, Rc<Spanned<Yaml>>)>,
    library: Library,
    stores: BTreeMap<(StoreKind, String), Namesakes>,
}

impl Manifests {
    pub fn read(&mut self, name: &str, input: impl Read) -> Result<()> {
        let text = std::io::read_to_string(input.take(SIZE_LIMIT as u64 + 1))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(text.len() <= SIZE_LIMIT, "{name} is over the limit of {} MiB", SIZE_LIMIT >> 20);
        let text = text.trim_start_matches('\u{feff}');
        let documents = yaml::documents(text).map_err(|error| {
            let cause = format!("{name} is not valid YAML: {error}");
            if text.contains("{{") {
                helped(cause, "render a chart first: helm template CHART | imglint pod")
            } else {
                anyhow!(cause)
            }
        })?;
        // An empty input is what a failed `helm template` leaves in a pipe.
        ensure!(!documents.is_empty(), "{name} holds no Kubernetes object");
        self.files.push((name.to_owned(), text.into()));
        for document in documents {
            let at = Spot { document: self.documents.len(), pointer: String::new() };
            let object = document.value.to_json();
            self.documents.push((self.files.len() - 1, Rc::new(document)));
            self.add(at, object)?;
        }
        Ok(())
    }

    /// The same files and lines, with other objects in place of their documents.
    pub(super) fn with_objects(&self, objects: &[Value]) -> Result<Self> {
        let mut changed = Self { files: self.files.clone(), documents: self.documents.clone(), ..Self::default() };
        for (document, object) in objects.iter().enumerate() {
            changed.add(Spot { document, pointer: String::new() }, object.clone())?;
        }
        Ok(changed)
    }

    fn add(&mut self, at: Spot, mut object: Value) -> Result<()> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let Some(kind) = text(&object["kind"]) else {
            let (file, line) = self.line(&at);
            return Err(anyhow!("{file}:{line}: this is no Kubernetes object, since it has no kind"));
        };
        match (kind.as_str(), object.get_mut("items").filter(|_| kind.ends_with("List")).map(Value::take)) {
            (_, Some(Value::Array(items))) => {
                for (number, mut item) in items.into_iter().enumerate() {
                    // The API server leaves the kind out of a typed list's items.
                    item.as_object_mut().map(|item| item.entry("kind").or_insert(kind.trim_end_matches("List").into()));
                    self.add(at.below("items").below(number), item)?;
                }
            }
            ("ConfigMap" | "Secret", _) => {
                let kind = if kind == "Secret" { StoreKind::Secret } else { StoreKind::ConfigMap };
                let name = text(&object["metadata"]["name"]).unwrap_or_default();
                let store = Arc::new(Store::of(kind, &object, Some(at)));
                self.stores.entry((kind, name)).or_default().push((text(&object["metadata"]["namespace"]), store));
            }
            _ => self.library.add(Arc::new(object), at),
        }
        Ok(())
    }

    /// Each workload's containers, or why it has none that can be judged. Runtimes and templates come last, since
    /// those that another object uses are judged as a part of that.
    pub fn workloads(&self) -> impl Iterator<Item = Result<(Workload, Vec<Container>)>> {
        let (shared, others): (Vec<_>, Vec<_>) = self.library.objects().partition(|it| kinds::is_shared(it));
        let workloads = others.into_iter().chain(shared).flat_map(|object| {
            match Workload::read(object, &self.library, TEMPLATES_LIMIT) {
                Ok(workloads) => workloads.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        });
        workloads.map(|workload| {
            let with_containers = |workload: Workload| {
                let containers = workload.containers(&self.stores_for(&workload))?;
                Ok((workload, containers))
            };
            workload.and_then(with_containers).map_err(|error: Malformed| {
                let (file, line) = self.line(&error.spot);
                anyhow!("{file}:{line}: {error}")
            })
        })
    }

    /// An object that names no namespace may be applied to any.
    fn stores_for(&self, workload: &Workload) -> Stores {
        let find = |key: (StoreKind, String)| {
            let is_near = |(namespace, _): &&(Option<String>, _)| {
                namespace.is_none() || workload.namespace.is_none() || *namespace == workload.namespace
            };
            let near = self.stores.get(&key)?.iter().filter(is_near);
            let (_, store) = near.max_by_key(|(namespace, _)| *namespace == workload.namespace)?;
            Some((key, Some(Arc::clone(store))))
        };
        workload.references().into_iter().filter_map(find).collect()
    }

    /// The file, and the line of the value or else of the nearest one above it.
    pub fn line(&self, spot: &Spot) -> (&str, usize) {
        (&self.files[self.documents[spot.document].0].0, self.node(spot).defined.line().max(1) as usize)
    }

    /// The value, or else the nearest one above it.
    pub(super) fn node(&self, spot: &Spot) -> &Spanned<Yaml> {
        let mut node = &*self.documents[spot.document].1;
        for part in spot.pointer.split('/').skip(1) {
            let Some(inner) = node.value.get(part) else { break };
            node = inner;
        }
        node
    }
}
