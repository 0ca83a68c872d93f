//! Giving a container variables, as changes to the object that it is written in.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Spot;
use super::template::LISTS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub name: String,
    pub value: String,
    /// Those whose findings it mends.
    pub rules: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub container: Spot,
    pub edit: Edit,
}

#[derive(Clone, Debug)]
pub enum Edit {
    /// The entry of `env` at this place gets this value.
    Replace(usize, String),
    /// Each is a name and a value.
    Append(Vec<(String, String)>),
    /// The same for a container that has no list.
    Create(Vec<(String, String)>),
}

/// `image_at` is where the container's image is written, in `document`. The error says why it cannot be changed.
pub fn changes(document: &Value, image_at: &Spot, settings: &[Setting]) -> Result<Vec<Change>, String> {
    let is_listed = |at: &&str| at.rsplit('/').nth(1).is_some_and(|list| LISTS.contains(&list));
    let written =
        image_at.pointer.strip_suffix("/image").filter(is_listed).and_then(|at| Some((at, document.pointer(at)?)));
    let (at, container) = written.ok_or("its operator puts it together, so it has no list of variables of its own")?;
    let entries = container["env"].as_array().map_or(&[][..], Vec::as_slice);
    let mut edits = Vec::new();
    let mut added = Vec::new();
    for Setting { name, value, .. } in settings {
        let own = entries.iter().rposition(|entry| entry["name"] == **name);
        let others = entries.iter().skip(own.map_or(entries.len(), |own| own + 1));
        if others
            .chain([&container["command"], &container["args"]])
            .any(|it| it.to_string().contains(&format!("$({name})")))
        {
            return Err(format!("other values of it are made from {name}"));
        }
        // Kubernetes reads `$$` as `$`, and would expand `$(NAME)`.
        let value = value.replace("$$", "$$$$").replace("$(", "$$(");
        match own {
            Some(own) if entries[own]["value"].is_null() => return Err(format!("its {name} has no value of its own")),
            Some(own) => edits.push(Edit::Replace(own, value)),
            None => added.push((name.clone(), value)),
        }
    }
    let addition = if container["env"].is_array() { Edit::Append } else { Edit::Create };
    edits.extend((!added.is_empty()).then(|| addition(added)));
    let container = Spot { document: image_at.document, pointer: at.to_owned() };
    Ok(edits.into_iter().map(|edit| Change { container: container.clone(), edit }).collect())
}

pub(super) fn entry((name, value): &(String, String)) -> Value {
    json!({ "name": name, "value": value })
}

impl Change {
    /// As a JSON patch for the object at the pointer `object`.
    pub fn operations(&self, object: &str) -> Vec<Value> {
        let list = format!("{}/env", &self.container.pointer[object.len()..]);
        let operation = |op: &str, path: String, value: Value| json!({ "op": op, "path": path, "value": value });
        match &self.edit {
            Edit::Replace(at, value) => vec![operation("replace", format!("{list}/{at}/value"), value.as_str().into())],
            Edit::Append(all) => all.iter().map(|it| operation("add", format!("{list}/-"), entry(it))).collect(),
            Edit::Create(all) => vec![operation("add", list, all.iter().map(entry).collect())],
        }
    }

    pub(super) fn apply(&self, document: &mut Value) {
        let Some(container) = document.pointer_mut(&self.container.pointer) else { return };
        match (&self.edit, &mut container["env"]) {
            (Edit::Replace(at, value), list) => list[*at]["value"] = value.as_str().into(),
            (Edit::Append(all), Value::Array(list)) => list.extend(all.iter().map(entry)),
            (Edit::Append(all) | Edit::Create(all), list) => *list = all.iter().map(entry).collect(),
        }
    }
}
