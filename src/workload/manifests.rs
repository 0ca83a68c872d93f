//! YAML or JSON manifests as people and `helm template` write them, with the line of every value.

use std::fmt;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use super::{Container, Malformed, Spot, Store, StoreKind, Stores, Workload};

const SIZE_LIMIT: usize = 64 << 20;
const NODE_LIMIT: usize = 4_000_000;

#[derive(Default)]
pub struct Manifests {
    /// Each with its file's name.
    documents: Vec<(String, Spanned<Yaml>)>,
    objects: Vec<(Spot, Value)>,
    /// Each with its name and namespace.
    stores: Vec<(StoreKind, String, Option<String>, Arc<Store>)>,
}

impl Manifests {
    pub fn read(&mut self, name: &str, input: impl Read) -> Result<()> {
        let text = std::io::read_to_string(input.take(SIZE_LIMIT as u64 + 1))
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(text.len() <= SIZE_LIMIT, "{name} is over the limit of {} MiB", SIZE_LIMIT >> 20);
        let options = serde_saphyr::options! {
            // Charts repeat keys, and Kubernetes takes the last.
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            strict_booleans: true,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_documents: NODE_LIMIT, max_nodes: NODE_LIMIT, max_events: 2 * NODE_LIMIT, max_total_scalar_bytes: SIZE_LIMIT,
                enforce_alias_anchor_ratio: false,
            },
        };
        let documents: Vec<Spanned<Yaml>> =
            serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| {
                let help = if text.contains("{{") {
                    "\n  help: render a chart first: helm template CHART | imglint pod"
                } else {
                    ""
                };
                anyhow!("{name} is not valid YAML: {error}{help}")
            })?;
        // An empty input is what a failed `helm template` leaves in a pipe.
        ensure!(!documents.is_empty(), "{name} holds no Kubernetes object");
        for document in documents {
            let (at, object) =
                (Spot { document: self.documents.len(), pointer: String::new() }, document.value.to_json());
            self.documents.push((name.to_owned(), document));
            self.add(at, object)?;
        }
        Ok(())
    }

    fn add(&mut self, at: Spot, mut object: Value) -> Result<()> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let Some(kind) = text(&object["kind"]) else {
            let (file, line) = self.line(&at);
            return Err(anyhow!("{file}:{line}: this is no Kubernetes object, since it has no kind"));
        };
        let (name, namespace) =
            (text(&object["metadata"]["name"]).unwrap_or_default(), text(&object["metadata"]["namespace"]));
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
                self.stores.push((kind, name, namespace, Arc::new(Store::of(kind, &object, Some(at)))));
            }
            _ => self.objects.push((at, object)),
        }
        Ok(())
    }

    /// Each object's containers, or why it has none that can be judged.
    pub fn workloads(&self) -> impl Iterator<Item = Result<(Workload, Vec<Container>)>> {
        let read = |(at, object): &(Spot, Value)| {
            let workload = Workload::of(object, at)?;
            let containers = workload.containers(&self.stores_for(&workload))?;
            Ok((workload, containers))
        };
        self.objects.iter().map(read).map(|result| {
            result.map_err(|error: Malformed| {
                let (file, line) = self.line(&error.spot);
                anyhow!("{file}:{line}: {error}")
            })
        })
    }

    /// An object that names no namespace may be applied to any.
    fn stores_for(&self, workload: &Workload) -> Stores {
        let find = |(kind, name): (StoreKind, String)| {
            let named = self.stores.iter().filter(|store| (store.0, &store.1) == (kind, &name));
            let near = named
                .filter(|store| store.2.is_none() || workload.namespace.is_none() || store.2 == workload.namespace);
            let store = Arc::clone(&near.max_by_key(|store| store.2 == workload.namespace)?.3);
            Some(((kind, name), Some(store)))
        };
        workload.references().into_iter().filter_map(find).collect()
    }

    /// The file, and the line of the value or else of the nearest one above it.
    pub fn line(&self, spot: &Spot) -> (&str, usize) {
        let (file, document) = &self.documents[spot.document];
        let mut node = document;
        for part in spot.pointer.split('/').skip(1) {
            let inner = match &node.value {
                Yaml::Map(fields) => fields.iter().rfind(|(key, _)| key == part).map(|(_, value)| value),
                Yaml::List(items) => part.parse().ok().and_then(|number: usize| items.get(number)),
                Yaml::Scalar(_) => None,
            };
            let Some(inner) = inner else { break };
            node = inner;
        }
        (file, node.defined.line().max(1) as usize)
    }
}

enum Yaml {
    Scalar(Value),
    List(Vec<Spanned<Yaml>>),
    Map(Vec<(String, Spanned<Yaml>)>),
}

impl Yaml {
    fn to_json(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(|item| item.value.to_json()).collect(),
            Self::Map(fields) => fields.iter().map(|(key, value)| (key, value.value.to_json())).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyYaml)
    }
}

struct AnyYaml;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Yaml, E> {
            Ok(Yaml::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for AnyYaml {
    type Value = Yaml;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Yaml::Map)
    }
}
