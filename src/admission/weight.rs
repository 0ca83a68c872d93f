//! Estimates, from above, of the memory that a request's JSON turns into. It can be a hundred times its own size.

use std::hash::{Hash, Hasher};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::workload::Container;

/// What a string or an entry of a table costs beside its bytes.
const ITEM: usize = 64;
/// Each variable keeps the path to where it is set.
const PATH_LIMIT: usize = 1024;
const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// As `serde_json::Value`.
pub fn parsed(json: &[u8]) -> usize {
    let mut weight = json.len() * 2;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'{' | b'[' => weight += 300,
            b',' => weight += 100,
            b':' => weight += 90,
            b'"' => loop {
                let rest = bytes.as_slice();
                let end = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
                bytes.nth(end);
                if rest.get(end) != Some(&b'\\') {
                    break;
                }
                bytes.next();
            },
            _ => {}
        }
    }
    weight
}

/// What making an object's containers adds to it.
#[derive(Default)]
pub struct Spread {
    pub containers: usize,
    /// Each container gets a copy of what its pod says of nodes, resources and pull secrets.
    pub copies: usize,
}

impl Spread {
    pub fn of(object: &Value) -> Result<Self> {
        let mut spread = Self::default();
        spread.add(object, 0)?;
        Ok(spread)
    }

    fn add(&mut self, value: &Value, path: usize) -> Result<()> {
        match value {
            Value::Array(items) => {
                let name = |item: &Value| {
                    ["name", "groupName"].iter().filter_map(|it| item[it].as_str()).map(str::len).sum::<usize>()
                };
                items.iter().try_for_each(|item| self.add(item, path + 4 + name(item)))
            }
            Value::Object(fields) if fields.get("containers").is_some_and(Value::is_array) => {
                ensure!(
                    path <= PATH_LIMIT,
                    "the names that lead to a pod template are over the limit of {PATH_LIMIT} bytes"
                );
                let containers = || CONTAINER_LISTS.iter().filter_map(|list| value[list].as_array()).flatten();
                let resources = containers().flat_map(|it| [&it["resources"]["limits"], &it["resources"]["requests"]]);
                let names: std::collections::HashSet<&String> =
                    resources.filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
                let others =
                    fields.iter().filter(|(key, _)| *key != "volumes" && !CONTAINER_LISTS.contains(&key.as_str()));
                let shared =
                    others.map(|(_, it)| strings(it)).chain(names.iter().map(|it| ITEM + it.len())).sum::<usize>();
                let variables: usize = containers().filter_map(|it| it["env"].as_array()).map(Vec::len).sum();
                self.containers += containers().count();
                self.copies += containers().count() * (shared + path + size_of::<Container>()) + variables * path;
                Ok(())
            }
            Value::Object(fields) => fields.iter().try_for_each(|(key, inner)| self.add(inner, path + key.len())),
            _ => Ok(()),
        }
    }
}

fn strings(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(strings).sum(),
        // A label's values are a set, whose smallest node has room for eleven.
        Value::Object(fields) => fields.iter().map(|(key, inner)| 6 * ITEM + key.len() + strings(inner)).sum(),
        other => ITEM + other.as_str().map_or(0, str::len),
    }
}

/// Without the copies.
pub fn of_container(container: &Container) -> usize {
    let mut scale = Scale(0);
    container.essence().hash(&mut scale);
    let places = container.variables_at.iter().map(|(name, at)| 3 * ITEM + name.len() + at.pointer.len());
    scale.0 + container.name.len() + places.sum::<usize>()
}

/// Hashing visits every string of a value.
struct Scale(usize);

impl Hasher for Scale {
    fn write(&mut self, bytes: &[u8]) {
        self.0 += bytes.len() + ITEM / 2;
    }

    fn finish(&self) -> u64 {
        self.0 as u64
    }
}

#[cfg(test)]
mod tests {
    use super::parsed;

    #[test]
    fn punctuation_in_a_string_is_only_text() {
        assert_eq!(parsed(br#"["{[,:\",\\",1]"#), parsed(br#"["123456789",1]"#));
        assert!(parsed(br#"["\\",[[[[]]]]]"#) > parsed(br#"["\",[[[[]]]]]"]"#) + 1000);
    }
}
