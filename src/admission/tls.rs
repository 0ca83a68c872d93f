//! The server's certificate, which is taken up again when its files change.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub struct Certificate {
    files: [PathBuf; 2],
    /// What the files held when they were last tried.
    contents: [Vec<u8>; 2],
    pub acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn load(chain: &Path, key: &Path) -> Result<Self> {
        let files = [chain.to_owned(), key.to_owned()];
        let contents = read(&files)?;
        Ok(Self { acceptor: acceptor(&files, &contents)?, files, contents })
    }

    /// `None` when nothing has changed. On an error, as between the writes of the two files, the old one stays.
    pub fn reload(&mut self) -> Option<Result<()>> {
        self.contents = read(&self.files).ok().filter(|contents| *contents != self.contents)?;
        Some(acceptor(&self.files, &self.contents).map(|acceptor| self.acceptor = acceptor))
    }
}

fn read(files: &[PathBuf; 2]) -> Result<[Vec<u8>; 2]> {
    let [chain, key] =
        files.each_ref().map(|file| fs::read(file).with_context(|| format!("cannot read {}", file.display())));
    Ok([chain?, key?])
}

fn acceptor(files: &[PathBuf; 2], [chain, key]: &[Vec<u8>; 2]) -> Result<TlsAcceptor> {
    let [chain_file, key_file] = files.each_ref().map(|file| file.display());
    let chain: Vec<_> = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "{chain_file} holds no PEM certificate");
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .with_context(|| format!("{key_file} holds no unencrypted PEM private key"))?;
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(Arc::new(config.with_context(|| format!("cannot use {chain_file} with the key {key_file}"))?).into())
}
