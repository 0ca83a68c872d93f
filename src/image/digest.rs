//! Content digests, and readers that check them.

use std::fmt;
use std::hash::Hash;
use std::io::{self, Read};
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use aws_lc_rs::digest::{Context, SHA256, SHA512};

use crate::base::explained::helped;

/// `sha256:<hex>` or `sha512:<hex>`. It is validated, so it is safe in a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.digest()
    }

    /// A key for a value that may be large. It is the same only within one version of imglint.
    pub fn of_value(value: &impl Hash) -> Self {
        let mut hasher = Hasher::default();
        value.hash(&mut hasher);
        hasher.digest()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn hex(&self) -> &str {
        &self.0["sha256:".len()..]
    }

    pub fn short(&self) -> &str {
        &self.hex()[..12]
    }

    pub fn layout_path(&self) -> String {
        format!("blobs/{}", self.0.replace(':', "/"))
    }

    pub fn hasher(&self) -> Hasher {
        if self.0.starts_with("sha512") { Hasher(Context::new(&SHA512)) } else { Hasher::default() }
    }

    pub fn verify(&self, bytes: &[u8]) -> io::Result<()> {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        self.expect(&hasher.digest())
    }

    pub fn expect(&self, found: &Self) -> io::Result<()> {
        if self == found {
            return Ok(());
        }
        Err(io::Error::other(helped(
            format!("its content does not match its digest: expected {self}, found {found}"),
            "it was altered or damaged; pull or copy the image again",
        )))
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_hex = |hex: &str, length| {
            hex.len() == length && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let valid = text
            .split_once(':')
            .is_some_and(|(kind, hex)| kind == "sha256" && is_hex(hex, 64) || kind == "sha512" && is_hex(hex, 128));
        ensure!(valid, "{text:?} is not a sha256 or sha512 digest");
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// The TLS library's, which has vector code for CPUs without SHA extensions.
#[derive(Clone)]
pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn digest(&self) -> Digest {
        let kind = if *self.0.algorithm() == SHA512 { "sha512" } else { "sha256" };
        Digest(format!("{kind}:{}", hex::encode(self.0.clone().finish())))
    }
}

/// Fails unless exactly the expected bytes pass. The last bytes are held back until they are known to be right.
pub struct Verified<R> {
    reader: R,
    hasher: Hasher,
    digest: Digest,
    size: u64,
    seen: u64,
}

impl<R> Verified<R> {
    pub fn new(reader: R, digest: &Digest, size: u64) -> Self {
        Self { reader, hasher: digest.hasher(), digest: digest.clone(), size, seen: 0 }
    }
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        self.seen += count as u64;
        let seen = self.seen;
        let size = self.size;
        let help = "pull or copy the image again";
        if seen > size {
            return Err(io::Error::other(helped(
                format!("it is longer than the {size} bytes that the manifest gives"),
                help,
            )));
        } else if seen == size {
            self.digest.expect(&self.hasher.digest())?;
        } else if count == 0 && !buffer.is_empty() {
            return Err(io::Error::other(helped(format!("it is cut short: {seen} of {size} bytes"), help)));
        }
        Ok(count)
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl std::hash::Hasher for Hasher {
    fn write(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }

    fn finish(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.digest().as_str().as_bytes())
    }
}
