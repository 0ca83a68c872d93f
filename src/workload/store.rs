//! ConfigMaps and Secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use super::Spot;
use super::spec::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StoreKind {
    ConfigMap,
    Secret,
}

#[derive(Debug)]
pub struct Store {
    /// A Secret's values are never kept, so that none can reach a report.
    pub(super) values: BTreeMap<String, Option<Arc<[u8]>>>,
    /// Files, but no variables.
    pub(super) binary: BTreeMap<String, Arc<[u8]>>,
    pub(super) at: Option<Spot>,
}

/// By kind and name. `None` is one that does not exist; one that is missing here could not be seen.
pub type Stores = BTreeMap<(StoreKind, String), Option<Arc<Store>>>;

impl Store {
    pub fn of(kind: StoreKind, object: &Value, at: Option<Spot>) -> Self {
        let entries = |field: &str| object[field].as_object().into_iter().flatten();
        let text = |value: &Value| {
            Text::deserialize(value)
                .ok()
                .filter(|_| kind == StoreKind::ConfigMap)
                .map(|text| text.0.into_bytes().into())
        };
        let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str()?).ok().map(Arc::from);
        Self {
            values: entries("data")
                .chain(entries("stringData"))
                .map(|(key, value)| (key.clone(), text(value)))
                .collect(),
            binary: entries("binaryData").filter_map(|(key, value)| Some((key.clone(), bytes(value)?))).collect(),
            at,
        }
    }

    pub fn size(&self) -> usize {
        let values = self.values.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, |bytes| bytes.len()));
        values.chain(self.binary.values().map(|bytes| bytes.len())).sum()
    }
}
