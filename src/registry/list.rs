//! Lists that come in pages: tags, the catalog, and referrers.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use reqwest::blocking::Response;
use reqwest::header::LINK;
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use super::{Repository, Settings};
use crate::image::{Reference, read_document};

const ITEM_LIMIT: usize = 1_000_000;
const PAGE_LIMIT: usize = 100_000;

impl Repository {
    /// `None` when there is no such repository.
    pub fn tags(&self) -> Result<Option<Vec<String>>> {
        self.names("tags/list", "tags")
    }

    /// Every repository of a registry.
    pub fn catalog(host: &str, settings: &Settings) -> Result<Vec<String>> {
        let nowhere = Reference { host: host.to_owned(), repository: "_catalog".into(), tag: None, digest: None };
        Self::new(&nowhere, vec!["registry:catalog:*".into()], settings)?
            .names("/v2/_catalog", "repositories")?
            .context("it offers no catalog\n  help: name the repositories")
    }

    /// The page's size is left to the registry: some refuse a large one.
    fn names(&self, path: &str, field: &str) -> Result<Option<Vec<String>>> {
        let first = self.send(&Method::GET, &self.url(path)?, |request| request)?;
        if first.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        serde_json::from_value(self.pages(first, field)?.into())
            .with_context(|| format!("its list of {field} is malformed"))
    }

    /// The items under `field`, from this page on. A short page is not the end; only a missing link is.
    pub(super) fn pages(&self, mut response: Response, field: &str) -> Result<Vec<Value>> {
        let (mut items, mut seen) = (Vec::new(), HashSet::new());
        loop {
            let next = next_page(&response);
            let page = serde_json::from_slice::<Value>(&read_document(self.successful(response)?)?).ok();
            let listed = page
                .and_then(|mut page| serde_json::from_value::<Option<Vec<Value>>>(page.get_mut(field)?.take()).ok());
            items.extend(
                listed.with_context(|| format!("{} sent no list of {field}", self.reference.host))?.unwrap_or_default(),
            );
            ensure!(items.len() <= ITEM_LIMIT, "it lists more than the limit of {ITEM_LIMIT} {field}");
            let Some(next) = next else { return Ok(items) };
            ensure!(seen.insert(next.clone()) && seen.len() < PAGE_LIMIT, "the pages of its list of {field} never end");
            response = self.send(&Method::GET, &next, |request| request)?;
        }
    }
}

fn next_page(response: &Response) -> Option<Url> {
    let links = response.headers().get_all(LINK).iter().filter_map(|header| header.to_str().ok());
    let mut links = links.flat_map(|header| header.split('<')).filter_map(|link| link.split_once('>'));
    response.url().join(links.find(|(_, about)| about.replace(['"', ' '], "").contains("rel=next"))?.0).ok()
}
