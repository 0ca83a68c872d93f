//! Whom a registry's client trusts, and which certificate it shows.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, PrivateKeyDer, ServerName, SignatureVerificationAlgorithm,
    UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// CI containers often have no CA store, and companies have their own, so both are trusted.
static USUAL_ROOTS: LazyLock<Vec<CertificateDer>> = LazyLock::new(|| {
    let system = rustls_native_certs::load_native_certs().certs;
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned().chain(system).collect()
});

/// The extension `basicConstraints`, up to the byte that says "is a CA".
static CA_FLAG: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    regex::bytes::Regex::new(r"(?s-u)\x06\x03\x55\x1d\x13(\x01\x01.)?\x04.\x30.\x01\x01\xff").expect("valid")
});

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Trust {
    pub ca_files: Vec<PathBuf>,
    /// The files of a client certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub skips_verifying: bool,
}

impl Trust {
    /// Adds a folder in Docker's form: `*.crt` are CAs, and `NAME.cert` goes with `NAME.key`.
    pub fn add_folder(&mut self, folder: &Path) {
        let mut files: Vec<PathBuf> =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect();
        files.sort();
        for file in files {
            match file.extension().and_then(|extension| extension.to_str()) {
                Some("crt") => self.ca_files.push(file),
                Some("cert") if self.identity.is_none() => {
                    self.identity = Some((file.clone(), file.with_extension("key")))
                }
                _ => {}
            }
        }
    }

    pub fn config(&self) -> Result<ClientConfig> {
        let mut trusted = USUAL_ROOTS.clone();
        for file in &self.ca_files {
            trusted.extend(certificates(file)?);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let provider = aws_lc_rs::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { trusted, roots, algorithms, skips_verifying: self.skips_verifying };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let secret = PrivateKeyDer::from_pem_slice(&read(key)?).ok();
        let secret = secret.with_context(|| format!("{} holds no unencrypted PEM private key", key.display()))?;
        builder
            .with_client_auth_cert(certificates(chain)?, secret)
            .with_context(|| format!("{} is no client certificate", chain.display()))
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&read(file)?).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(found)
}

/// webpki's checks, with two things that Go allows: a server's certificate may be a CA's, as `openssl req -x509` makes
/// it, and it may be trusted itself in place of its issuer.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    skips_verifying: bool,
}

impl Verifier {
    fn verify_chain(&self, own: &CertificateDer, others: &[CertificateDer], now: UnixTime) -> Result<(), Error> {
        let verify = |certificate: &CertificateDer, algorithms: &[&dyn SignatureVerificationAlgorithm]| {
            verify_server_cert_signed_by_trust_anchor(&certificate.try_into()?, &self.roots, others, now, algorithms)
        };
        let refusal = match verify(own, self.algorithms.all) {
            Err(refusal) if is_about_being_a_ca(&refusal) => refusal,
            result => return result,
        };
        let key = ParsedCertificate::try_from(own)?.subject_public_key_info();
        let has_a_roots_key = self.roots.roots.iter().any(|root| key.ends_with(&root.subject_public_key_info));
        if has_a_roots_key && !self.trusted.contains(own) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        // webpki has no switch for this. It is shown a copy without the flag, and checks the original's signature. If
        // the byte was not the real flag, it refuses the copy as it did the original.
        let mut copy = own.to_vec();
        copy[CA_FLAG.find(own).ok_or(refusal)?.end() - 1] = 0;
        let restoring: Vec<_> =
            self.algorithms.all.iter().map(|inner| Restoring { inner: *inner, copy: &copy, original: own }).collect();
        verify(&copy.as_slice().into(), &Vec::from_iter(restoring.iter().map(|it| it as _)))
    }
}

fn is_about_being_a_ca(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(cause)) = error else { return false };
    cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.skips_verifying {
            match self.verify_chain(own, others, now) {
                // Its dates and purposes were checked before its issuer was looked for.
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) if self.trusted.contains(own) => {}
                result => result?,
            }
            verify_server_name(&own.try_into()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_skipped(|| crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_skipped(|| crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// An insecure registry may have a certificate of version 1, which webpki cannot even read.
    fn unless_skipped(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skips_verifying { Ok(HandshakeSignatureValid::assertion()) } else { verify() }
    }
}

/// Checks a signature over a part of `copy` against the same part of `original`.
#[derive(Debug)]
struct Restoring<'a> {
    inner: &'static dyn SignatureVerificationAlgorithm,
    copy: &'a [u8],
    original: &'a [u8],
}

impl SignatureVerificationAlgorithm for Restoring<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let signed = message.first().and_then(|first| self.copy.element_offset(first));
        let signed = signed.map_or(message, |at| &self.original[at..at + message.len()]);
        self.inner.verify_signature(key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}
