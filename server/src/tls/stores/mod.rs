//! Key stores and trust stores: PEM, PKCS12 and JKS.

mod ber;
mod encryption;
mod jks;
mod pkcs12;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::CertificateDer;
use zabra_config::{Findings, Password, StoreFile, StoreFormat};
use zabra_trust::{Identity, pem};

/// The largest stores in use, which list every public authority, have a few hundred kibibytes.
const MAX_FILE_BYTES: u64 = 4 << 20;
const JCEKS_MAGIC: [u8; 4] = [0xce; 4];

/// A store's bytes and password, as they were at one moment. Comparing two shows a change without decrypting either.
///
/// It displays as its key in zoo.cfg and its path, which is how errors name it.
#[derive(PartialEq, Eq)]
pub struct RawStore {
    name: String,
    format: StoreFormat,
    /// An error is kept for whoever opens the store, so that one missing file hides no fault of another.
    files: Result<Files, String>,
}

#[derive(PartialEq, Eq)]
struct Files {
    store: Vec<u8>,
    /// The readings of the password, in the order in which they are tried. There is at least one.
    passwords: Vec<String>,
}

/// What a PKCS12 or JKS file holds.
#[derive(Default)]
struct Contents {
    keys: Vec<StoredKey>,
    /// The certificates to trust, if the store is used as a trust store. They include each key's own.
    trusted: Vec<CertificateDer<'static>>,
}

struct StoredKey {
    alias: String,
    /// A key may have another password than its store, which keeps nobody from using the rest of the store.
    der: Result<Vec<u8>>,
    /// The certificates among which the key's chain is.
    certificates: Vec<CertificateDer<'static>>,
}

impl RawStore {
    pub fn read(file: &StoreFile) -> Self {
        let name = format!("{}: {}", file.key, file.path.display());
        Self { name, format: file.format, files: Files::read(file).map_err(|cause| format!("{cause:#}")) }
    }

    /// Returns at least one identity, or else records a refusal. Without `key_file`, the keys are in this store.
    pub fn identities(&self, key_file: Option<&Self>, findings: &mut Findings) -> Option<Vec<Identity>> {
        let keys = match key_file {
            None => findings.value_or_refuse(self.keys())?,
            Some(key_file) => {
                let certificates = findings.value_or_refuse(self.all_certificates());
                let keys = findings.value_or_refuse(key_file.keys())?;
                let certificates = certificates?;
                keys.into_iter().map(|key| StoredKey { certificates: certificates.clone(), ..key }).collect()
            }
        };
        let key_file = key_file.unwrap_or(self);
        let has_several = keys.len() > 1;
        let mut identities = Vec::new();
        let mut faults = Vec::new();
        for StoredKey { alias, der, certificates } in keys {
            let identity = der.and_then(|der| {
                ensure!(!certificates.is_empty(), "the store holds no certificate");
                Ok(Identity::new(&der, &certificates)?)
            });
            match identity {
                Ok(identity) => identities.push(identity),
                Err(cause) if has_several => faults.push(format!("{key_file}: the entry {alias:?}: {cause:#}")),
                Err(cause) => faults.push(format!("{key_file}: {cause:#}")),
            }
        }
        if identities.is_empty() {
            faults.into_iter().for_each(|fault| findings.refuse(fault));
            return None;
        }
        faults.into_iter().for_each(|fault| findings.warn(format!("{fault}. The store's other keys are used")));
        Some(identities)
    }

    /// Returns at least one certificate.
    pub fn trusted_certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        if self.format == StoreFormat::Pem {
            return self.all_certificates();
        }
        let trusted = self.open(open_binary)?.trusted;
        ensure!(!trusted.is_empty(), "{self} holds no certificate that is marked as trusted, as keytool marks them");
        Ok(trusted)
    }

    /// Returns at least one certificate.
    fn all_certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let certificates = match self.format {
            StoreFormat::Pem => self.open(|bytes, _| Ok(pem::certificates(&as_text(bytes))?))?,
            StoreFormat::Jks | StoreFormat::Pkcs12 => {
                let Contents { keys, trusted } = self.open(open_binary)?;
                keys.into_iter().flat_map(|key| key.certificates).chain(trusted).collect()
            }
        };
        ensure!(!certificates.is_empty(), "{self} holds no certificate");
        Ok(certificates)
    }

    /// Returns at least one key, in the order of their aliases.
    fn keys(&self) -> Result<Vec<StoredKey>> {
        let mut keys = match self.format {
            StoreFormat::Pem => self.open(open_pem_key)?.into_iter().collect(),
            StoreFormat::Jks | StoreFormat::Pkcs12 => self.open(open_binary)?.keys,
        };
        ensure!(!keys.is_empty(), "{self} holds no private key");
        keys.sort_by(|one, other| one.alias.cmp(&other.alias));
        Ok(keys)
    }

    /// Calls `parse` with the store's bytes and each reading of the password, until that succeeds.
    fn open<T>(&self, parse: impl Fn(&[u8], &str) -> Result<T>) -> Result<T> {
        let Files { store, passwords } = self.files.as_ref().map_err(|cause| anyhow!("{self}: {cause}"))?;
        let mut outcome = parse(store, &passwords[0]);
        for password in &passwords[1..] {
            outcome = outcome.or_else(|_| parse(store, password));
        }
        outcome.with_context(|| self.to_string())
    }
}

impl fmt::Display for RawStore {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}

impl Files {
    fn read(file: &StoreFile) -> Result<Self> {
        let passwords = match &file.password {
            Password::Given(password) => vec![password.clone()],
            Password::InFile(path) => {
                let bytes = read_bounded(path).with_context(|| format!("cannot read {}", path.display()))?;
                let text = as_text(&bytes);
                // Apache drops one newline and nothing else. An editor may have left more than that.
                let mut readings = vec![text.strip_suffix('\n').unwrap_or(&text), text.trim_end_matches(['\r', '\n'])];
                readings.dedup();
                readings.into_iter().map(String::from).collect()
            }
        };
        Ok(Self { store: read_bounded(&file.path)?, passwords })
    }
}

fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}

/// Takes UTF-8, or UTF-16 with a byte order mark.
fn as_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

fn open_pem_key(bytes: &[u8], password: &str) -> Result<Option<StoredKey>> {
    let text = as_text(bytes);
    let der = match pem::private_key(&text)? {
        None => return Ok(None),
        Some(pem::Key::Plain(der)) => der,
        Some(pem::Key::Encrypted(der)) => encryption::decrypt_key(&ber::Value::parse(&der)?, password)?,
    };
    Ok(Some(StoredKey { alias: String::new(), der: Ok(der), certificates: pem::certificates(&text)? }))
}

/// Since Java 9, keytool writes PKCS12 whatever the file's name, and Java reads either format as the other. So the
/// bytes decide between the two.
fn open_binary(bytes: &[u8], password: &str) -> Result<Contents> {
    if bytes.starts_with(&jks::MAGIC) {
        jks::open(bytes, password)
    } else if bytes.starts_with(&pkcs12::MAGIC) {
        pkcs12::open(bytes, password)
    } else if bytes.starts_with(&JCEKS_MAGIC) {
        bail!("the file is JCEKS, and must be PEM, PKCS12 or JKS")
    } else {
        bail!("the file is neither PKCS12 nor JKS")
    }
}

/// A password as Java's `char`s, which is how JKS and PKCS12 hash it.
fn as_utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}
