//! Lists that come in pages: tags, the catalog, and referrers.

use std::collections::HashSet;

use anyhow::{Context, Error, Result, ensure};
use indexmap::IndexSet;
use reqwest::header::LINK;
use reqwest::{Method, Url};
use serde_json::Value;

use super::auth::is_a_registrys_challenge;
use super::client::{Client, NotFound};
use super::failure::Failure;
use super::repository::Repository;
use super::retry::{document, retrying};
use super::settings::Settings;
use super::wire::Response;
use crate::base::doubt::Doubt;
use crate::base::explained::{Explained, helped};
use crate::image::Reference;

const ITEM_LIMIT: usize = 1_000_000;
const PAGE_LIMIT: usize = 100_000;
/// A last page whose length is a multiple of this may have been cut by a registry that sends no links.
const ROUND_LENGTH: usize = 50;
const CATALOG: &str = "_catalog";

#[derive(Default)]
pub struct Listing {
    pub names: Vec<String>,
    /// Why there may be more.
    pub doubt: Option<Doubt>,
}

impl Repository {
    /// `None` when there is no such repository.
    pub fn tags(&self) -> Result<Option<Listing>> {
        let list = |client: &Client| client.names(&|| client.url("tags/list"), "tags");
        let failure = match list(&self.origin) {
            Ok(names) => return Ok(names.map(|names| Listing { names, doubt: None })),
            Err(failure) => failure,
        };
        for mirror in self.mirrors().filter(|mirror| mirror.route.resolves) {
            if let Ok(Some(names)) = list(mirror) {
                let host = &mirror.route.endpoint.host;
                let why =
                    format!("its tags come from the mirror {host}, which may not have all: {}", first_line(&failure));
                return Ok(Some(Listing { names, doubt: Some(Doubt::new(why)) }));
            }
        }
        Err(failure)
    }

    /// Every repository of a registry.
    pub fn catalog(host: &str, settings: &Settings) -> Result<Listing> {
        let nowhere = Reference { host: host.to_owned(), repository: CATALOG.into(), tag: None, digest: None };
        let route = settings.pool.routes()?.for_push(&nowhere);
        let client = |scopes: &[String]| Client::new(route.clone(), scopes, host, settings);
        let list = |client: &Client| {
            let names = client.names(&|| client.api_url(CATALOG), "repositories")?;
            names.ok_or_else(|| helped("it offers no catalog", "name the repositories"))
        };
        let scoped = client(&["registry:catalog:*".into()]);
        let names = list(&scoped)?;
        if scoped.is_logged_in() {
            return Ok(Listing { names, doubt: None });
        }
        // Quay never challenges for its catalog. It lists the public names, unless a token comes unasked.
        let challenge = retrying(&settings.wire(), || scoped.probe())?;
        if !is_a_registrys_challenge(&challenge) {
            return Ok(Listing { names, doubt: None });
        }
        let mut why = "it was read without a login, so it may lack private repositories".to_owned();
        // Quay also refuses the catalog's scope.
        for client in [scoped, client(&[])] {
            match retrying(&settings.wire(), || client.log_in(&challenge)).and_then(|()| list(&client)) {
                Ok(names) if client.is_logged_in() => return Ok(Listing { names, doubt: None }),
                Ok(_) => break,
                Err(error) => why = format!("it may lack private repositories: {}", first_line(&error)),
            }
        }
        Ok(Listing { names, doubt: Some(Doubt::new(why).help(format!("docker login {host}"))) })
    }
}

fn first_line(error: &Error) -> String {
    Explained::of(error.as_ref()).cause
}

impl Client {
    /// The page's size is left to the registry: some refuse a large one.
    fn names(&self, first: &dyn Fn() -> Result<Url, Failure>, field: &str) -> Result<Option<Vec<String>>> {
        let first = retrying(&self.settings.wire(), first)?;
        let mut names = IndexSet::new();
        let mut url = first.clone();
        loop {
            let (items, last_length) = match self.pages(&url, field, false) {
                Err(error) if error.is::<NotFound>() && url == first => return Ok(None),
                pages => pages?,
            };
            let items: Vec<String> =
                serde_json::from_value(items.into()).with_context(|| format!("its list of {field} is malformed"))?;
            let known = names.len();
            names.extend(items);
            ensure!(names.len() <= ITEM_LIMIT, "it lists more than the limit of {ITEM_LIMIT} {field}");
            let may_go_on = names.len() > known && last_length > 0 && last_length.is_multiple_of(ROUND_LENGTH);
            let Some(last) = names.last().filter(|_| may_go_on) else { return Ok(Some(Vec::from_iter(names))) };
            url = first.clone();
            url.query_pairs_mut().append_pair("n", &last_length.to_string()).append_pair("last", last);
        }
    }

    /// The items under `field` from this page on, and how many the last page had. A short page is not the end; only a
    /// missing link is. A page that is `optional` gets one try.
    pub(super) fn pages(&self, first: &Url, field: &str, optional: bool) -> Result<(Vec<Value>, usize)> {
        let mut items = Vec::new();
        let mut seen = HashSet::new();
        let mut url = first.clone();
        loop {
            let fetch = || {
                let response = self.successful(self.send_once(&Method::GET, &url, &|request| request)?)?;
                Ok((next_page(&response)?, document(response, "list")?))
            };
            let (next, page) =
                if optional && url == *first { fetch()? } else { retrying(&self.settings.wire(), fetch)? };
            let page = serde_json::from_slice::<Value>(&page).ok();
            let listed =
                page.and_then(|mut it| serde_json::from_value::<Option<Vec<Value>>>(it.get_mut(field)?.take()).ok());
            let listed = listed.with_context(|| format!("{} sent no list of {field}", self.route.endpoint.host))?;
            let length = listed.as_ref().map_or(0, Vec::len);
            items.extend(listed.unwrap_or_default());
            ensure!(items.len() <= ITEM_LIMIT, "it lists more than the limit of {ITEM_LIMIT} {field}");
            let Some(next) = next else { return Ok((items, length)) };
            ensure!(seen.insert(next.clone()) && seen.len() < PAGE_LIMIT, "the pages of its list of {field} never end");
            url = next;
        }
    }
}

fn next_page(response: &Response) -> Result<Option<Url>> {
    let headers = response.headers().get_all(LINK).iter().map(|header| String::from_utf8_lossy(header.as_bytes()));
    let links = headers.collect::<Vec<_>>().join(",");
    let is_next = |text: &str| text.replace(['"', ' '], "").to_lowercase().contains("rel=next");
    if !is_next(&links) {
        return Ok(None);
    }
    let next = links.split('<').filter_map(|link| link.split_once('>')).find(|(_, about)| is_next(about));
    let next = next.and_then(|(address, _)| response.url().join(address).ok());
    next.map(Some).context("its link to the list's next page is malformed")
}
