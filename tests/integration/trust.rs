//! Certificates and proxies.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair, date_time_ymd};

use crate::registry::{assert_pulled, pull, sandbox};
use crate::support::mock_registry::{Reply, Server};
use crate::support::*;

/// As `openssl req -x509` makes them: with the flag of a CA.
fn as_ca(subject: &str, host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn serving(layout: &Layout, certificate: &Certificate, key: &KeyPair) -> Server {
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key.into());
    let layout = layout.clone();
    Server::start_with(Some(tls.unwrap()), move |request| Reply::from_layout(&layout, request))
}

#[test]
fn a_server_may_show_a_cas_certificate_if_that_is_trusted_current_and_for_its_name() {
    let (sandbox, layout) = sandbox();
    let [key, other_key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let here = || as_ca("registry", "127.0.0.1");
    let mut expired = here();
    expired.not_after = date_time_ymd(2001, 1, 1);
    let root = as_ca("root", "root.invalid");
    let issuer = Issuer::from_params(&root, &other_key);
    let forger = Issuer::from_params(&root, &key);
    let own = here().self_signed(&key).unwrap();
    let elsewhere = as_ca("registry", "other.invalid").self_signed(&key).unwrap();
    let old = expired.self_signed(&key).unwrap();
    let issued = here().signed_by(&key, &issuer).unwrap();
    let issued_long_ago = expired.signed_by(&key, &issuer).unwrap();
    let root = root.self_signed(&other_key).unwrap();
    for (shown, trusted, refusal) in [
        (&own, &own, None),
        (&issued, &root, None),
        (&issued, &issued, None),
        (&own, &root, Some("UnknownIssuer")),
        (&own, &here().self_signed(&other_key).unwrap(), Some("BadSignature")),
        (&own, &elsewhere, Some("UnknownIssuer")),
        (&here().signed_by(&key, &forger).unwrap(), &root, Some("BadSignature")),
        (&elsewhere, &elsewhere, Some("not valid for name")),
        (&old, &old, Some("expired")),
        (&issued_long_ago, &issued_long_ago, Some("expired")),
    ] {
        let run =
            pull(&sandbox, &serving(&layout, shown, &key), &["--ca-file", &sandbox.write("ca.pem", trusted.pem())]);
        match refusal {
            None => assert_pulled(run),
            Some(cause) => run.refuses(&["cannot trust", cause]),
        };
    }
}

#[test]
fn each_tools_settings_can_trust_a_server_or_waive_the_check() {
    let key = KeyPair::generate().unwrap();
    let own = as_ca("registry", "127.0.0.1").self_signed(&key).unwrap();
    let hosts = "home/.config/containerd/certs.d/HOST/hosts.toml";
    for (file, text) in [
        ("home/.config/containers/registries.conf", "[[registry]]\nlocation = 'HOST'\ninsecure = true"),
        ("home/.config/containers/registries.conf", "[registries.insecure]\nregistries = ['HOST']"),
        ("home/.config/docker/daemon.json", r#"{"insecure-registries": ["HOST"]}"#),
        (hosts, "skip_verify = true"),
        (hosts, "[host.'https://HOST']\nca = ['../own.pem']"),
        ("home/.config/containerd/certs.d/HOST/ca.crt", &own.pem()),
    ] {
        let (sandbox, layout) = sandbox();
        let [named, other] = [(); 2].map(|()| serving(&layout, &own, &key));
        sandbox.write("home/.config/containerd/certs.d/own.pem", own.pem());
        sandbox.write(&file.replace("HOST", &named.host), text.replace("HOST", &named.host));
        assert_pulled(pull(&sandbox, &named, &[]));
        pull(&sandbox, &other, &[]).refuses(&["cannot trust"]);
    }
}

/// Takes every connection to `server`, and tells which name it was asked for.
fn socks_proxy(server: String) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (tell, names) = mpsc::channel();
    let relay = move |mut client: TcpStream| -> io::Result<()> {
        let mut request = [0; 300];
        client.read_exact(&mut request[..3])?;
        client.write_all(&[5, 0])?;
        let length = client.read(&mut request)?;
        let _ = tell.send(String::from_utf8_lossy(&request[5..length - 2]).into_owned());
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        let far = TcpStream::connect(&server)?;
        for (mut from, mut to) in [(client.try_clone()?, far.try_clone()?), (far, client)] {
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().try_for_each(relay));
    (address, names)
}

#[test]
fn a_socks_proxy_resolves_the_name_and_an_http_proxy_gets_its_login() {
    let (mut sandbox, layout) = sandbox();
    let server = Server::start(move |request| Reply::from_layout(&layout, request));
    let (proxy, names) = socks_proxy(server.host.clone());
    let lint = |sandbox: &Sandbox| sandbox.lint("registry.invalid/a:v1", &["--plain-http=registry.invalid"]);
    sandbox.set("http_proxy", format!("socks5://{proxy}"));
    assert_pulled(lint(&sandbox));
    assert_eq!(names.recv().unwrap(), "registry.invalid");
    sandbox.set("HTTP_PROXY", format!("me:s3cret@{}", server.host));
    assert_pulled(lint(&sandbox));
    assert_eq!(server.requests().last().unwrap().header("proxy-authorization"), Some("Basic bWU6czNjcmV0"));
    sandbox.set("HTTP_PROXY", "ftp://me:s3cret@proxy.invalid");
    assert!(!lint(&sandbox).refuses(&["HTTP_PROXY is no address"]).stderr.contains("s3cret"));
}
