//! Manifests with changes made, as text or as patches for Kustomize.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::change::{Change, Setting, changes};
use super::manifests::Manifests;
use super::splice::splice;
use super::{Spot, yaml};
use crate::base::explained::helped;

pub struct Mending {
    /// To be judged. Their lines are those before the changes.
    pub manifests: Manifests,
    changes: Vec<Change>,
    documents: Vec<Value>,
}

impl Manifests {
    pub fn changes(&self, image_at: &Spot, settings: &[Setting]) -> Result<Vec<Change>, String> {
        changes(&self.documents[image_at.document].1.value.to_json(), image_at, settings)
    }

    pub fn mended<'a>(&self, changes: impl Iterator<Item = &'a Change>) -> Result<Mending> {
        let changes: Vec<Change> = changes.cloned().collect();
        let mut documents: Vec<Value> = self.documents.iter().map(|(_, it)| it.value.to_json()).collect();
        changes.iter().for_each(|change| change.apply(&mut documents[change.container.document]));
        Ok(Mending { manifests: self.with_objects(&documents)?, changes, documents })
    }
}

impl Mending {
    /// All of the files that `original` was read from, as one stream of documents.
    pub fn text(&self, original: &Manifests) -> Result<String> {
        let mut whole = String::new();
        for (file, (name, text)) in original.files.iter().enumerate() {
            let is_own = |document: usize| original.documents[document].0 == file;
            let help = "take the variable from --fix=kustomize, and put it in by hand";
            let refusal = || {
                helped(
                    format!(
                        "{name} cannot be changed in place, as when an anchor shares one part between containers that differ"
                    ),
                    help,
                )
            };
            let splice = |change: &Change| {
                splice(text, original.node(&change.container), &change.edit).map(|(old, new)| (old.start, old.end, new))
            };
            let own = self.changes.iter().filter(|change| is_own(change.container.document));
            // Containers that share a part through an anchor give the same splice.
            let splices: BTreeSet<_> = own.map(splice).collect::<Option<_>>().ok_or_else(refusal)?;
            let mut changed = String::new();
            let mut copied = 0;
            for (start, end, new) in splices {
                changed.extend([text.get(copied..start).ok_or_else(refusal)?, &new]);
                copied = end;
            }
            changed += text.get(copied..).ok_or_else(refusal)?;
            let read = yaml::documents(&changed)
                .map_err(|_| refusal())?
                .into_iter()
                .map(|it| in_one_order(it.value.to_json()));
            let meant =
                self.documents.iter().enumerate().filter(|(at, _)| is_own(*at)).map(|(_, it)| in_one_order(it.clone()));
            ensure!(read.eq(meant), refusal());
            if !whole.is_empty() {
                whole += if whole.ends_with('\n') { "---\n" } else { "\n---\n" };
            }
            whole += &changed;
        }
        Ok(whole)
    }

    /// The `patches` of a kustomization.
    pub fn patches(&self) -> Result<String> {
        let mut by_object = BTreeMap::<(usize, &str), Vec<Value>>::new();
        for change in &self.changes {
            let Spot { document, pointer } = &change.container;
            let mut object = "";
            while let Some(rest) = pointer[object.len()..].strip_prefix("/items/") {
                object = &pointer[..pointer.len() - rest.len() + rest.find('/').unwrap_or(rest.len())];
            }
            by_object.entry((*document, object)).or_default().extend(change.operations(object));
        }
        let mut text = if by_object.is_empty() { "patches: []\n" } else { "patches:\n" }.to_owned();
        for ((document, pointer), operations) in by_object {
            let object = self.documents[document].pointer(pointer).context("an object is gone")?;
            // Kustomize takes these as regular expressions.
            let exactly = |field: &str| Some(Value::from(object["metadata"][field].as_str()?.replace('.', "\\.")));
            let name = exactly("name")
                .with_context(|| format!("Kustomize cannot patch a {} that has no name", object["kind"]))?;
            let mut target = json!({ "kind": object["kind"], "name": name });
            exactly("namespace").into_iter().for_each(|namespace| target["namespace"] = namespace);
            text += &format!("  - target: {target}\n    patch: |-\n      {}\n", Value::from(operations));
        }
        Ok(text)
    }
}

/// A list in brackets gets its new variables at the front. Those are set nowhere else, so their place means nothing.
fn in_one_order(mut value: Value) -> Value {
    fn sort(value: &mut Value) {
        if let Some(list) = value.get_mut("env").and_then(Value::as_array_mut) {
            list.sort_by_key(|entry| entry["name"].to_string());
        }
        match value {
            Value::Array(items) => items.iter_mut().for_each(sort),
            Value::Object(fields) => fields.values_mut().for_each(sort),
            _ => {}
        }
    }
    sort(&mut value);
    value
}
