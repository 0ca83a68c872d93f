//! YAML and JSON as Kubernetes reads them, with the line of every value.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

pub const SIZE_LIMIT: usize = 64 << 20;
const NODE_LIMIT: usize = 4_000_000;

pub fn documents(text: &str) -> Result<Vec<Spanned<Yaml>>, serde_saphyr::Error> {
    parse(text, NODE_LIMIT, SIZE_LIMIT)
}

/// A document inside a string, such as a patch. Its aliases may not make it much larger than its text.
pub fn embedded(text: &str) -> Result<Value, String> {
    let documents = parse(text, text.len() + 64, 8 * text.len() + 64).map_err(|error| error.to_string())?;
    Ok(documents.first().map(|document| document.value.to_json()).unwrap_or_default())
}

fn parse(text: &str, nodes: usize, bytes: usize) -> Result<Vec<Spanned<Yaml>>, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        // Charts repeat keys, and Kubernetes takes the last.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_documents: nodes, max_nodes: nodes, max_events: 2 * nodes, max_total_scalar_bytes: bytes,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

pub enum Yaml {
    Scalar(Value),
    List(Vec<Spanned<Yaml>>),
    Map(Vec<(String, Spanned<Yaml>)>),
}

impl Yaml {
    /// By a key, or by a number as text.
    pub fn get(&self, part: &str) -> Option<&Spanned<Self>> {
        match self {
            Self::Map(fields) => fields.iter().rfind(|(key, _)| key == part).map(|(_, value)| value),
            Self::List(items) => items.get(part.parse::<usize>().ok()?),
            Self::Scalar(_) => None,
        }
    }

    pub fn to_json(&self) -> Value {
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
