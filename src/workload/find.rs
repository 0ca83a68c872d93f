//! Finding the pod templates of any object. They are known by their shape, so a new operator's kind needs no code.

use std::collections::BTreeSet;

use serde_json::Value;

use super::spec::{ContainerSpec, PodSpec};
use super::{Malformed, Spot, StoreKind};

pub struct Workload {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The kinds of the objects that made it.
    pub(super) owners: Vec<String>,
    pub(super) templates: Vec<Template>,
}

pub struct Template {
    pub role: Option<String>,
    pub spec: PodSpec,
    at: Spot,
}

impl Template {
    pub fn containers(&self) -> impl Iterator<Item = (Spot, &ContainerSpec)> {
        let spec = &self.spec;
        let lists = [
            ("initContainers", &spec.init_containers),
            ("containers", &spec.containers),
            ("ephemeralContainers", &spec.ephemeral_containers),
        ];
        lists.into_iter().flat_map(move |(field, list)| {
            list.iter().enumerate().map(move |(at, it)| (self.at.below(field).below(at), it))
        })
    }
}

impl Workload {
    pub fn of(object: &Value, at: &Spot) -> Result<Self, Malformed> {
        let (metadata, mut templates) = (&object["metadata"], Vec::new());
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        for (key, value) in
            object.as_object().into_iter().flatten().filter(|(key, _)| !["metadata", "status"].contains(&key.as_str()))
        {
            search(value, &at.below(key), None, &mut templates)?;
        }
        Ok(Self {
            kind: text(&object["kind"]).unwrap_or_else(|| "Pod".into()),
            name: text(&metadata["name"]).or_else(|| text(&metadata["generateName"])).unwrap_or_default(),
            namespace: text(&metadata["namespace"]),
            owners: metadata["ownerReferences"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|it| text(&it["kind"]))
                .collect(),
            templates,
        })
    }

    /// The ConfigMaps and Secrets that may bear on a container's start.
    pub fn references(&self) -> BTreeSet<(StoreKind, String)> {
        let mut named = Vec::new();
        for template in &self.templates {
            named.extend(template.spec.volumes.iter().map(|volume| (StoreKind::ConfigMap, &volume.config_map)));
            for (_, container) in template.containers() {
                let values = container.env.iter().filter_map(|variable| variable.value_from.as_ref());
                named.extend(values.map(|from| (StoreKind::ConfigMap, &from.config_map_key_ref)));
                for from in &container.env_from {
                    named.extend([(StoreKind::ConfigMap, &from.config_map_ref), (StoreKind::Secret, &from.secret_ref)]);
                }
            }
        }
        named.into_iter().filter_map(|(kind, named)| Some((kind, named.as_ref()?.name.0.clone()))).collect()
    }
}

fn search(value: &Value, at: &Spot, role: Option<&str>, found: &mut Vec<Template>) -> Result<(), Malformed> {
    let has_image = |list: &Vec<Value>| list.iter().any(|container| container.get("image").is_some());
    // Under another key, `containers` may be a schema's property or a policy's list of names.
    let is_pod =
        value.get("containers").is_some_and(|it| at.pointer.ends_with("/spec") || it.as_array().is_some_and(has_image));
    match value {
        Value::Object(_) if is_pod && !at.pointer.contains("/openAPIV3Schema/") => {
            let spec = serde_path_to_error::deserialize(without_nulls(value)).map_err(|error| {
                let parts = error.path().iter().map(|part| part.to_string().trim_matches(['[', ']']).to_owned());
                parts.fold(at.clone(), |at, part| at.below(part)).refuse(error.inner().to_string())
            })?;
            found.push(Template { role: role.map(str::to_owned), spec, at: at.clone() });
        }
        Value::Object(fields) => {
            for (key, inner) in fields.iter().filter(|(_, inner)| inner.is_object() || inner.is_array()) {
                let is_plumbing = ["spec", "template", "jobTemplate"].contains(&key.as_str());
                search(inner, &at.below(key), if is_plumbing { role } else { Some(key) }, found)?;
            }
        }
        Value::Array(items) => {
            for (number, item) in items.iter().enumerate() {
                search(item, &at.below(number), item["name"].as_str().or(item["groupName"].as_str()).or(role), found)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Kubernetes takes a key with no value as absent, and charts leave many.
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
