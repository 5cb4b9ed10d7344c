//! JKS, the format that keytool wrote by default before Java 9.
//!
//! A file is a header, a list of entries, and a SHA-1 over the password and all of that. Nothing is allocated by a
//! length or a count that the file claims, so a damaged file cannot exhaust memory.

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::CertificateDer;
use sha1::{Digest, Sha1};

use super::encryption::WRONG_PASSWORD;
use super::{Contents, StoredKey, as_utf16, ber};

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const HASH_BYTES: usize = 20;
/// Java hashes these words between the password and the file.
const HASH_PHRASE: &str = "Mighty Aphrodite";
const KEY_ENTRY: u32 = 1;
const TRUSTED_ENTRY: u32 = 2;
const TIMESTAMP_BYTES: usize = 8;
const CUT_SHORT: &str = "the file is cut short, or is damaged";

pub fn open(bytes: &[u8], password: &str) -> Result<Contents> {
    let password = as_utf16(password);
    let (body, hash) = bytes.split_last_chunk::<HASH_BYTES>().context(CUT_SHORT)?;
    ensure!(hash_of_file(body, &password) == *hash, WRONG_PASSWORD);

    let mut input = Input(body);
    input.take(MAGIC.len())?;
    let version = input.number()?;
    ensure!(matches!(version, 1 | 2), "the file has version {version} of JKS, which Zabra does not know");
    let mut contents = Contents::default();
    for _ in 0..input.number()? {
        let kind = input.number()?;
        let alias = input.text()?;
        input.take(TIMESTAMP_BYTES)?;
        match kind {
            KEY_ENTRY => {
                let der = decrypt_key(input.bytes()?, &password);
                let mut certificates = Vec::new();
                for _ in 0..input.number()? {
                    certificates.push(input.certificate(version)?);
                }
                contents.trusted.extend(certificates.first().cloned());
                contents.keys.push(StoredKey { alias, der, certificates });
            }
            TRUSTED_ENTRY => contents.trusted.push(input.certificate(version)?),
            _ => bail!("the file is damaged"),
        }
    }
    Ok(contents)
}

fn hash_of_file(body: &[u8], password: &[u8]) -> [u8; HASH_BYTES] {
    Sha1::new_with_prefix(password).chain_update(HASH_PHRASE).chain_update(body).finalize().into()
}

/// The key lies between a salt and a checksum. It is masked by a chain of hashes that starts from the salt.
fn decrypt_key(encrypted: &[u8], password: &[u8]) -> Result<Vec<u8>> {
    let [_algorithm, data] = ber::Value::parse(encrypted)?.fields()?;
    let data = data.bytes()?;
    let (salt, rest) = data.split_first_chunk::<HASH_BYTES>().context(CUT_SHORT)?;
    let (masked, checksum) = rest.split_last_chunk::<HASH_BYTES>().context(CUT_SHORT)?;
    let hash =
        |bytes: &[u8]| -> [u8; HASH_BYTES] { Sha1::new_with_prefix(password).chain_update(bytes).finalize().into() };

    let mut key = Vec::new();
    let mut mask = *salt;
    for chunk in masked.chunks(HASH_BYTES) {
        mask = hash(&mask);
        key.extend(chunk.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    }
    ensure!(hash(&key) == *checksum, "the key has another password than its store");
    Ok(key)
}

/// The bytes that are still to be read.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).context(CUT_SHORT)
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_be_bytes(self.take(4)?.try_into()?))
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.number()?;
        self.take(length as usize)
    }

    fn text(&mut self) -> Result<String> {
        let length = u16::from_be_bytes(self.take(2)?.try_into()?);
        Ok(String::from_utf8_lossy(self.take(length.into())?).into_owned())
    }

    fn certificate(&mut self, version: u32) -> Result<CertificateDer<'static>> {
        // Version 2 names the certificate's kind, which is always X.509.
        if version == 2 {
            self.text()?;
        }
        Ok(self.bytes()?.to_vec().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file with one entry, whose alias is `a`, and with the right hash.
    fn file(kind: u32, entry: &[u8], password: &str) -> Vec<u8> {
        let body = [&MAGIC, &[0, 0, 0, 2, 0, 0, 0, 1][..], &kind.to_be_bytes(), b"\0\x01a", &[0; 8], entry].concat();
        [&body[..], &hash_of_file(&body, &as_utf16(password))].concat()
    }

    #[test]
    fn a_store_opens_only_with_its_password() {
        let store = file(TRUSTED_ENTRY, b"\0\x05X.509\0\0\0\x03der", "pä€");
        assert_eq!(open(&store, "pä€").unwrap().trusted, [CertificateDer::from(&b"der"[..])]);
        assert_eq!(open(&store, "pa").err().unwrap().to_string(), WRONG_PASSWORD);
    }

    #[test]
    fn a_length_or_count_beyond_the_file_is_an_error() {
        for (kind, entry) in [
            (TRUSTED_ENTRY, &b"\0\x05X.509\xff\xff\xff\xff"[..]),
            (KEY_ENTRY, b"\xff\xff\xff\xff"),
            (KEY_ENTRY, b"\0\0\0\0\xff\xff\xff\xff"),
        ] {
            assert_eq!(open(&file(kind, entry, ""), "").err().unwrap().to_string(), CUT_SHORT);
        }
    }
}
