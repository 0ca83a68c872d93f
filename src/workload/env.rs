//! A container's variables as the kubelet makes them: `envFrom` in order, then `env`, with `$(NAME)` expanded.

use std::collections::{BTreeMap, BTreeSet};

use super::spec::{ContainerSpec, Named, VariablesFrom};
use super::store::{Store, StoreKind, Stores};
use super::{Budget, DATA, Malformed, Spot};
use crate::base::doubt::Doubt;
use crate::base::pattern::Glob;
use crate::base::text::{UNKNOWN, from_name};
use crate::launch::VARIABLES;
use crate::loader::{Names, Unsure};

#[derive(Default)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    pub set_at: BTreeMap<String, Spot>,
    pub unsure: Vec<Unsure>,
    /// The prefixes of `envFrom` sources that cannot be seen, and that matter only if a value refers to them.
    unseen: Vec<String>,
}

impl Variables {
    pub fn of(spec: &ContainerSpec, at: &Spot, stores: &Stores, budget: &mut Budget) -> Result<Self, Malformed> {
        let mut variables = Self::default();
        for (number, from) in spec.env_from.iter().enumerate() {
            variables.take_all(from, &at.below("envFrom").below(number), stores, budget)?;
        }
        for (number, variable) in spec.env.iter().enumerate() {
            let at = at.below("env").below(number).below("value");
            let (value, at) = match variable.value_from.as_ref().map(|from| &from.config_map_key_ref) {
                None => (variables.expand(&variable.value.0, &at, budget)?, at),
                Some(Some(named)) => match stores.get(&(StoreKind::ConfigMap, named.name.0.clone())) {
                    Some(Some(store)) if store.values.contains_key(&named.key.0) => {
                        entry(store, &named.key.0, &at, budget)?
                    }
                    Some(_) if named.optional => continue,
                    _ => (UNKNOWN.into(), at),
                },
                Some(None) => (UNKNOWN.into(), at),
            };
            variables.set(variable.name.0.clone(), value, at);
        }
        Ok(variables)
    }

    fn take_all(
        &mut self,
        from: &VariablesFrom,
        at: &Spot,
        stores: &Stores,
        budget: &mut Budget,
    ) -> Result<(), Malformed> {
        let sources = [(StoreKind::ConfigMap, &from.config_map_ref), (StoreKind::Secret, &from.secret_ref)];
        for (kind, Named { name, optional, .. }) in
            sources.into_iter().filter_map(|(kind, named)| Some((kind, named.as_ref()?)))
        {
            match stores.get(&(kind, name.0.clone())) {
                Some(Some(store)) => {
                    for key in store.values.keys() {
                        budget.spend(from.prefix.len(), at)?;
                        let (value, at) = entry(store, key, at, budget)?;
                        self.set(format!("{}{key}", from.prefix), value, at);
                    }
                }
                Some(None) if *optional => {}
                _ => {
                    let may_matter = |glob: &Glob| {
                        glob.literal_start().starts_with(&from.prefix) || from.prefix.starts_with(glob.literal_start())
                    };
                    if VARIABLES.relevant.iter().any(may_matter) {
                        let doubt = Doubt::new(format!(
                            "the {kind:?} {} may set any variable, and imglint cannot see it",
                            name.0
                        ));
                        let names = Names::Starting { prefix: from.prefix.clone(), except: BTreeSet::new() };
                        self.unsure
                            .push(Unsure { doubt: doubt.help(format!("put the {kind:?} among the manifests")), names });
                    } else {
                        self.unseen.push(from.prefix.clone());
                    }
                }
            }
        }
        Ok(())
    }

    fn set(&mut self, name: String, value: String, at: Spot) {
        // What cannot be seen may still be what a reference in the value stands for.
        if !value.contains("$(") {
            self.unsure.iter_mut().for_each(|unsure| unsure.settle(&name));
        }
        self.set_at.insert(name.clone(), at);
        let value = if Glob::any(&DATA.per_pod_variables, &name) { UNKNOWN.into() } else { value };
        self.values.insert(name, value);
    }

    /// `$$` gives `$`. A name that the pod has not set stays as it is written: the image's ENV is never asked.
    pub fn expand(&self, text: &str, at: &Spot, budget: &mut Budget) -> Result<String, Malformed> {
        let mut expanded = String::new();
        let mut rest = text;
        let last_close = text.rfind(')');
        while let Some((before, after)) = rest.split_once('$') {
            let may_close = last_close.is_some_and(|close| close >= text.len() - after.len());
            let reference = after.strip_prefix('(').filter(|_| may_close).and_then(|inside| inside.split_once(')'));
            let value = match reference.map(|(name, _)| (name, self.values.get(name))) {
                Some((_, Some(value))) => value.clone(),
                Some((name, None)) if self.unseen.iter().any(|prefix| name.starts_with(prefix)) => UNKNOWN.into(),
                Some((name, None)) => format!("$({name})"),
                None => "$".into(),
            };
            budget.spend(value.len(), at)?;
            expanded.extend([before, &value]);
            rest = reference.map_or_else(|| after.strip_prefix('$').unwrap_or(after), |(_, rest)| rest);
        }
        Ok(expanded + rest)
    }
}

/// Its value, which is never expanded, and where that is written.
fn entry(store: &Store, key: &str, used_at: &Spot, budget: &mut Budget) -> Result<(String, Spot), Malformed> {
    let value = store.values.get(key).and_then(Option::as_deref).map_or_else(|| UNKNOWN.into(), from_name);
    budget.spend(key.len() + value.len() + size_of::<Spot>(), used_at)?;
    Ok((value, store.at.as_ref().map_or_else(|| used_at.clone(), |at| at.below("data").below(key))))
}
