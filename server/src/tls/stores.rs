//! Key stores and trust stores: PEM, PKCS12 and JKS.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::config::read_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Pem,
    Pkcs12,
    Jks,
}

pub struct Store {
    /// The zoo.cfg key that names it.
    pub key: String,
    pub path: PathBuf,
    pub format: Format,
    pub password: Password,
}

#[derive(Clone)]
pub enum Password {
    Given(String),
    InFile(PathBuf),
}

/// A store's bytes and its password, as they were at one time.
#[derive(PartialEq, Eq)]
pub(super) struct Sealed(Vec<u8>, String);

#[derive(Default)]
struct Contents {
    key: Option<PrivateKeyDer<'static>>,
    chain: Vec<CertificateDer<'static>>,
    trusted: Vec<CertificateDer<'static>>,
}

impl Store {
    pub(super) fn name(&self) -> String {
        format!("{}: {}", self.key, self.path.display())
    }

    pub(super) fn read(&self) -> Result<Sealed> {
        let password = match &self.password {
            Password::Given(password) => password.clone(),
            Password::InFile(path) => {
                read_text(path).with_context(|| self.name())?.trim_end_matches(['\r', '\n']).into()
            }
        };
        Ok(Sealed(std::fs::read(&self.path).with_context(|| self.name())?, password))
    }

    pub(super) fn private_key(&self, sealed: &Sealed) -> Result<PrivateKeyDer<'static>> {
        self.open(sealed)?.key.with_context(|| format!("{} holds no private key", self.name()))
    }

    pub(super) fn chain(&self, sealed: &Sealed) -> Result<Vec<CertificateDer<'static>>> {
        self.some(self.open(sealed)?.chain)
    }

    pub(super) fn trusted(&self, sealed: &Sealed) -> Result<Vec<CertificateDer<'static>>> {
        self.some(self.open(sealed)?.trusted)
    }

    fn some(&self, certificates: Vec<CertificateDer<'static>>) -> Result<Vec<CertificateDer<'static>>> {
        ensure!(!certificates.is_empty(), "{} holds no certificate", self.name());
        Ok(certificates)
    }

    fn open(&self, Sealed(bytes, password): &Sealed) -> Result<Contents> {
        let contents = match self.format {
            Format::Pem => open_pem(&encoding_rs::UTF_8.decode(bytes).0, password),
            // keytool has written PKCS12 since Java 9, whatever the file's name, and Java reads either as the other.
            _ if bytes.starts_with(&[0xfe, 0xed, 0xfe, 0xed]) => open_jks(bytes, password.as_bytes()),
            _ => open_pkcs12(bytes, password),
        };
        contents.with_context(|| format!("{} has another password or format, or is damaged", self.name()))
    }
}

fn open_pem(text: &str, password: &str) -> Result<Contents> {
    const END: &str = "-----END ENCRYPTED PRIVATE KEY-----";
    let key = match text.find("-----BEGIN ENCRYPTED PRIVATE KEY-----").zip(text.find(END)) {
        Some((start, end)) if start < end => {
            let (_, document) = pkcs8::SecretDocument::from_pem(&text[start..end + END.len()])?;
            let key = document.decode_msg::<pkcs8::EncryptedPrivateKeyInfoRef<'_>>()?.decrypt(password)?;
            Some(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
        }
        _ => PrivateKeyDer::pem_slice_iter(text.as_bytes()).next().transpose()?,
    };
    let chain = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    Ok(Contents { key, trusted: chain.clone(), chain })
}

fn open_pkcs12(bytes: &[u8], password: &str) -> Result<Contents> {
    let store = p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict)?;
    let mut contents = Contents::default();
    for (_, entry) in store.entries() {
        match entry {
            KeyStoreEntry::PrivateKeyChain(entry) => {
                contents.add_key(entry.key().as_der().into(), entry.certs().iter().map(|link| link.as_der().into()))
            }
            KeyStoreEntry::Certificate(certificate) => contents.trusted.push(certificate.as_der().to_vec().into()),
            KeyStoreEntry::Secret(_) => {}
        }
    }
    Ok(contents)
}

fn open_jks(bytes: &[u8], password: &[u8]) -> Result<Contents> {
    let mut store = jks::KeyStore::with_options(jks::KeyStoreOptions { ordered_aliases: true, ..Default::default() });
    store.load(bytes, password)?;
    let mut contents = Contents::default();
    for alias in store.aliases() {
        if store.is_private_key_entry(&alias) {
            let entry = store.get_private_key_entry(&alias, password)?;
            contents
                .add_key(entry.private_key.clone(), entry.certificate_chain.iter().map(|link| link.content.clone()));
        } else {
            contents.trusted.push(store.get_trusted_certificate_entry(&alias)?.certificate.content.clone().into());
        }
    }
    Ok(contents)
}

impl Contents {
    /// The first key is the store's. As in Java, a trust store vouches for the certificates of its keys too.
    fn add_key(&mut self, key: Vec<u8>, chain: impl Iterator<Item = Vec<u8>>) {
        let chain: Vec<_> = chain.map(CertificateDer::from).collect();
        self.trusted.extend(chain.first().cloned());
        if self.key.is_none() {
            (self.key, self.chain) = (Some(PrivatePkcs8KeyDer::from(key).into()), chain);
        }
    }
}
