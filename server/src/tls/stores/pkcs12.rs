//! PKCS12 (RFC 7292), as Java reads it.
//!
//! A file is a list of safes, each plain or encrypted, and a MAC over that list. A safe is a list of bags, and a bag
//! holds a key or a certificate, with attributes.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use hmac::digest::block_api::BlockSizeUser;
use hmac::digest::{Digest, FixedOutputReset};
use hmac::{KeyInit, Mac, SimpleHmac};
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use rustls::pki_types::CertificateDer;
use sha1::Sha1;
use sha2::{Sha224, Sha256, Sha384, Sha512, Sha512_224, Sha512_256};

use super::ber::Value;
use super::encryption::{WRONG_PASSWORD, checked_iterations, decrypt, decrypt_key, pkcs12_forms_of};
use super::{Contents, StoredKey};

/// The tag of a sequence.
pub const MAGIC: [u8; 1] = [0x30];
/// Every key is given a copy of every certificate, so their product must be bounded.
const MAX_KEYS: usize = 64;

const PLAIN_SAFE: &str = "1.2.840.113549.1.7.1";
const ENCRYPTED_SAFE: &str = "1.2.840.113549.1.7.6";
const PLAIN_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.1";
const ENCRYPTED_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.2";
const CERTIFICATE_BAG: &str = "1.2.840.113549.1.12.10.1.3";
const ALIAS: &str = "1.2.840.113549.1.9.20";
/// A key and its own certificate have the same value in this attribute.
const KEY_ID: &str = "1.2.840.113549.1.9.21";
/// Java trusts a certificate that has this attribute, whichever usages it lists, and even if it lists none.
const TRUSTED_USAGES: &str = "2.16.840.1.113894.746875.1.1";

struct Bag<T> {
    item: T,
    /// The contents of each attribute's first value.
    attributes: BTreeMap<String, Vec<u8>>,
}

#[derive(Default)]
struct Bags {
    keys: Vec<Bag<Result<Vec<u8>>>>,
    certificates: Vec<Bag<CertificateDer<'static>>>,
}

pub fn open(bytes: &[u8], password: &str) -> Result<Contents> {
    let file = Value::parse(bytes)?;
    let [_version, safes] = file.fields()?;
    let safes = open_safe(&safes, password)?;
    // A store without a password may have no MAC.
    if let Some(mac) = file.members()?.get(2) {
        check_mac(mac, &safes, password)?;
    }
    let mut bags = Bags::default();
    for safe in Value::parse(&safes)?.members()? {
        for bag in Value::parse(&open_safe(&safe, password)?)?.members()? {
            bags.add(&bag, password)?;
        }
    }
    Ok(bags.into_contents())
}

fn open_safe(safe: &Value<'_>, password: &str) -> Result<Vec<u8>> {
    let [kind, tagged] = safe.fields()?;
    let [content] = tagged.fields()?;
    match &*kind.oid()? {
        PLAIN_SAFE => content.bytes(),
        ENCRYPTED_SAFE => {
            let [_version, encrypted] = content.fields()?;
            let [_kind, algorithm, data] = encrypted.fields()?;
            decrypt(&algorithm, &data.bytes()?, password)
        }
        other => bail!("it has content of the kind {other}, which Zabra does not know"),
    }
}

fn check_mac(mac: &Value<'_>, data: &[u8], password: &str) -> Result<()> {
    let [digest, salt] = mac.fields()?;
    let [algorithm, expected] = digest.fields()?;
    let [hash] = algorithm.fields()?;
    let iterations = checked_iterations(mac.members()?.get(2).map_or(Ok(1), Value::number)?)?;
    let compute = match &*hash.oid()? {
        "1.3.14.3.2.26" => compute_mac::<Sha1>,
        "2.16.840.1.101.3.4.2.1" => compute_mac::<Sha256>,
        "2.16.840.1.101.3.4.2.2" => compute_mac::<Sha384>,
        "2.16.840.1.101.3.4.2.3" => compute_mac::<Sha512>,
        "2.16.840.1.101.3.4.2.4" => compute_mac::<Sha224>,
        "2.16.840.1.101.3.4.2.5" => compute_mac::<Sha512_224>,
        "2.16.840.1.101.3.4.2.6" => compute_mac::<Sha512_256>,
        other => bail!("its MAC uses {other}, which Zabra does not know"),
    };
    for password in pkcs12_forms_of(password) {
        if compute(&password, &salt.bytes()?, iterations, data)? == expected.bytes()? {
            return Ok(());
        }
    }
    bail!(WRONG_PASSWORD)
}

fn compute_mac<H>(password: &[u8], salt: &[u8], iterations: i32, data: &[u8]) -> Result<Vec<u8>>
where
    H: Digest + FixedOutputReset + BlockSizeUser,
{
    let key = derive_key::<H>(password, salt, Pkcs12KeyType::Mac, iterations, <H as Digest>::output_size())?;
    Ok(SimpleHmac::<H>::new_from_slice(&key)?.chain_update(data).finalize().into_bytes().to_vec())
}

impl Bags {
    fn add(&mut self, bag: &Value<'_>, password: &str) -> Result<()> {
        let [kind, tagged] = bag.fields()?;
        let [item] = tagged.fields()?;
        let attributes = bag.members()?.get(2).map(read_attributes).transpose()?.unwrap_or_default();
        match &*kind.oid()? {
            PLAIN_KEY_BAG => self.keys.push(Bag { item: Ok(item.encoding.to_vec()), attributes }),
            ENCRYPTED_KEY_BAG => self.keys.push(Bag { item: decrypt_key(&item, password), attributes }),
            CERTIFICATE_BAG => {
                let [_kind, tagged] = item.fields()?;
                let [certificate] = tagged.fields()?;
                self.certificates.push(Bag { item: certificate.bytes()?.into(), attributes });
            }
            _ => {}
        }
        ensure!(self.keys.len() <= MAX_KEYS, "it holds more than {MAX_KEYS} keys");
        Ok(())
    }

    fn into_contents(self) -> Contents {
        let marked = self.certificates.iter().filter(|bag| bag.attributes.contains_key(TRUSTED_USAGES));
        let mut contents = Contents { keys: Vec::new(), trusted: marked.map(|bag| bag.item.clone()).collect() };
        for key in self.keys {
            let id = key.attributes.get(KEY_ID);
            let own = self.certificates.iter().find(|bag| id.is_some() && bag.attributes.get(KEY_ID) == id);
            contents.trusted.extend(own.map(|bag| bag.item.clone()));
            // The key's own certificate comes first, because the store may also hold an older one for the same key.
            let certificates = own.into_iter().chain(&self.certificates).map(|bag| bag.item.clone()).collect();
            let alias = key.attributes.get(ALIAS).map(|alias| encoding_rs::UTF_16BE.decode(alias).0.into_owned());
            contents.keys.push(StoredKey { alias: alias.unwrap_or_default(), der: key.item, certificates });
        }
        contents
    }
}

fn read_attributes(set: &Value<'_>) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut attributes = BTreeMap::new();
    for attribute in set.members()? {
        let [oid, values] = attribute.fields()?;
        let first = values.members()?.first().map(Value::bytes).transpose()?;
        attributes.insert(oid.oid()?, first.unwrap_or_default());
    }
    Ok(attributes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A value that holds others, with its length left open.
    fn open_ended(tag: u8, members: &[&[u8]]) -> Vec<u8> {
        [&[tag, 0x80], &members.concat()[..], &[0, 0]].concat()
    }

    fn sequence(members: &[&[u8]]) -> Vec<u8> {
        open_ended(0x30, members)
    }

    fn primitive(tag: u8, contents: &[u8]) -> Vec<u8> {
        [&[tag, contents.len() as u8], contents].concat()
    }

    fn oid(text: &str) -> Vec<u8> {
        primitive(0x06, pkcs5::ObjectIdentifier::new_unwrap(text).as_bytes())
    }

    /// An object identifier, and an octet string in pieces under an explicit tag.
    fn wrapped(kind: &str, bytes: &[u8]) -> Vec<u8> {
        let pieces: Vec<u8> = bytes.chunks(100).flat_map(|piece| primitive(0x04, piece)).collect();
        sequence(&[&oid(kind), &open_ended(0xa0, &[&open_ended(0x24, &[&pieces])])])
    }

    fn certificate_bag(certificate: &[u8], attributes: &[&[u8]]) -> Vec<u8> {
        let item = open_ended(0xa0, &[&wrapped("1.2.840.113549.1.9.22.1", certificate)]);
        sequence(&[&oid(CERTIFICATE_BAG), &item, &open_ended(0x31, attributes)])
    }

    fn trust_store() -> Vec<u8> {
        let usages = |usages: &[&[u8]]| sequence(&[&oid(TRUSTED_USAGES), &open_ended(0x31, usages)]);
        let bags = sequence(&[
            &certificate_bag(b"no usage", &[&usages(&[])]),
            &certificate_bag(b"not marked", &[]),
            &certificate_bag(b"one usage", &[&usages(&[&oid("1.3.6.1.5.5.7.3.1")])]),
        ]);
        sequence(&[&primitive(0x02, &[3]), &wrapped(PLAIN_SAFE, &sequence(&[&wrapped(PLAIN_SAFE, &bags)]))])
    }

    #[test]
    fn a_certificate_is_trusted_if_it_has_javas_attribute_even_with_no_usage() {
        let trusted = open(&trust_store(), "").unwrap().trusted;
        assert_eq!(trusted, [&b"no usage"[..], b"one usage"].map(CertificateDer::from));
    }

    #[test]
    fn no_damage_makes_the_reader_panic() {
        let store = trust_store();
        for place in 0..store.len() {
            assert!(open(&store[..place], "").is_err());
            for byte in [0, 0x1f, 0x7f, 0x80, 0x84, 0x88, 0xff] {
                let mut damaged = store.clone();
                damaged[place] = byte;
                let _ = open(&damaged, "");
            }
        }
        assert!(open(&[0x30, 0x80].repeat(1 << 20), "").is_err());
    }
}
