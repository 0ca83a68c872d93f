//! Choosing a proxy by Go's rules (golang/net, `http/httpproxy`), since Docker, containerd and Podman go by those.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use reqwest::{Proxy, Url};

/// `fixed` is an endpoint's own proxy, which replaces the environment's.
pub fn choose(fixed: Option<&str>) -> Result<Proxy> {
    if let Some(text) = fixed {
        return Ok(Proxy::all(address(text).context("the proxy in registries.conf is no address")?)?);
    }
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
    };
    // The value is not quoted, since it may hold a password.
    let proxy = |name: &str| variable(name).map(|text| address(&text).with_context(|| format!("{name} is no address")));
    let secure = proxy("HTTPS_PROXY").transpose()?;
    let plain = proxy("HTTP_PROXY").transpose()?;
    let exempt = variable("NO_PROXY").unwrap_or_default();
    Ok(Proxy::custom(move |url| {
        let proxy = if url.scheme() == "https" { &secure } else { &plain };
        proxy.clone().filter(|_| !is_loopback(url) && !is_exempt(&exempt, url))
    }))
}

fn address(text: &str) -> Option<Url> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
    let scheme = match scheme.to_lowercase().as_str() {
        "http" => "http",
        "https" => "https",
        // Go always leaves the name to the proxy to resolve.
        "socks5" | "socks5h" => "socks5h",
        _ => return None,
    };
    Url::parse(&format!("{scheme}://{rest}")).ok().filter(Url::has_host)
}

pub fn ip_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok().map(|address: IpAddr| address.to_canonical())
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || ip_address(host).is_some_and(|address| address.is_loopback())
}

fn is_exempt(list: &str, url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = ip_address(host);
    let covers = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let with_port = entry.rsplit_once(':').filter(|_| ip_address(entry).is_none());
        let (name, port) = with_port.unwrap_or((entry, ""));
        let is_named = match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            _ if address.is_some() => ip_address(name) == address,
            Some(parent) => host.ends_with(&format!(".{parent}")),
            None => host == name || !name.is_empty() && host.ends_with(&format!(".{name}")),
        };
        entry == "*" || is_named && (port.is_empty() || port.parse().ok() == url.port_or_known_default())
    };
    list.to_lowercase().split(',').map(str::trim).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (list, host, is_direct) in [
            ("corp.test", "corp.test", true),
            ("x, CORP.test ", "a.b.corp.test", true),
            ("corp.test", "notcorp.test", false),
            (".corp.test", "corp.test", false),
            ("*.corp.test", "corp.test", false),
            ("*.corp.test", "a.corp.test", true),
            ("*corp.test", "a.corp.test", false),
            ("corp.test:443", "corp.test", true),
            ("corp.test:5000", "corp.test", false),
            (".corp.test:5000", "a.corp.test:5000", true),
            ("corp.test", "corp.test:5000", true),
            ("a,*", "10.0.0.1", true),
            ("10.0.0.0/8", "10.2.3.4:5000", true),
            ("10.0.0.0/8", "corp.test", false),
            ("10.0.0.1:80", "10.0.0.1", false),
            ("0.1", "10.0.0.1", false),
            ("fd00::1", "[fd00:0::1]:5000", true),
            ("[fd00::1]:5000", "[fd00::1]:5000", true),
            ("[fd00::1]:5000", "[fd00::1]", false),
            ("fd00::/8", "[fd00::1]", true),
            (",:443", "corp.test", false),
        ] {
            assert_eq!(is_exempt(list, &format!("https://{host}").parse().unwrap()), is_direct, "{list} for {host}");
        }
    }
}
