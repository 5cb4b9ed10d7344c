//! Encryption under a password, as PEM keys and PKCS12 files have it.
//!
//! The older ciphers are weak. They are read all the same, because refusing a file would not make that file any safer.

use anyhow::{Context, Result, bail, ensure};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, StreamCipher};
use des::{Des, TdesEde2, TdesEde3};
use md5::{Digest, Md5};
use pkcs5::der::Decode;
use pkcs5::pbes2::{self, Kdf};
use pkcs12::kdf::{Pkcs12KeyType, derive_key};
use rc2::Rc2;
use rc4::Rc4;
use sha1::Sha1;

use super::as_utf16;
use super::ber::Value;

pub const WRONG_PASSWORD: &str = "it has another password, or is damaged";
/// Java's limit. A damaged count could otherwise keep the server busy for hours.
const MAX_ITERATIONS: u32 = 5_000_000;
const MAX_SCRYPT_BYTES: u128 = 256 << 20;

const PBES2: &str = "1.2.840.113549.1.5.13";
const MD5_AND_DES: &str = "1.2.840.113549.1.5.3";

/// Decrypts an EncryptedPrivateKeyInfo of PKCS#8.
pub fn decrypt_key(encrypted: &Value<'_>, password: &str) -> Result<Vec<u8>> {
    let [algorithm, data] = encrypted.fields()?;
    decrypt(&algorithm, &data.bytes()?, password)
}

/// Decrypts `data`, which must hide one ASN.1 value. That shows a wrong password even if the cipher has no padding.
pub fn decrypt(algorithm: &Value<'_>, data: &[u8], password: &str) -> Result<Vec<u8>> {
    let [oid, parameters] = algorithm.fields()?;
    let attempts = match &*oid.oid()? {
        PBES2 => vec![decrypt_pbes2(&parameters, data, password)?],
        MD5_AND_DES => vec![decrypt_md5_and_des(&parameters, data, password)?],
        other => {
            let forms = pkcs12_forms_of(password).into_iter();
            forms.map(|password| decrypt_pkcs12(other, &parameters, data, &password)).collect::<Result<_>>()?
        }
    };
    let is_one_value = |plain: &Vec<u8>| Value::parse(plain).is_ok_and(|value| value.encoding.len() == plain.len());
    attempts.into_iter().flatten().find(is_one_value).context(WRONG_PASSWORD)
}

/// PKCS12 ends a password with a zero character. For the empty password, some tools leave that character out.
pub fn pkcs12_forms_of(password: &str) -> Vec<Vec<u8>> {
    let with_zero = [as_utf16(password), vec![0, 0]].concat();
    if password.is_empty() { vec![with_zero, Vec::new()] } else { vec![with_zero] }
}

pub fn checked_iterations(count: u32) -> Result<i32> {
    ensure!((1..=MAX_ITERATIONS).contains(&count), "it asks for {count} iterations, and the most is {MAX_ITERATIONS}");
    Ok(count as i32)
}

/// Like the two functions below, this one returns `None` for a wrong password.
fn decrypt_pbes2(parameters: &Value<'_>, data: &[u8], password: &str) -> Result<Option<Vec<u8>>> {
    let parameters = pbes2::Parameters::from_der(parameters.encoding).ok();
    let parameters = parameters.context("it is encrypted with a kind of PBES2 that Zabra does not know")?;
    if let Kdf::Pbkdf2(pbkdf2) = &parameters.kdf {
        checked_iterations(pbkdf2.iteration_count)?;
    }
    if let Kdf::Scrypt(scrypt) = &parameters.kdf {
        let blocks = u128::from(scrypt.cost_parameter) * u128::from(scrypt.parallelization);
        let bytes = 128 * u128::from(scrypt.block_size) * blocks;
        ensure!((1..=MAX_SCRYPT_BYTES).contains(&bytes), "its scrypt asks for more than 256 MiB, or is damaged");
    }
    Ok(parameters.decrypt(password, data).ok())
}

/// PBES1 of RFC 8018, which `openssl pkcs8` used by default before 1.1.
fn decrypt_md5_and_des(parameters: &Value<'_>, data: &[u8], password: &str) -> Result<Option<Vec<u8>>> {
    let [salt, iterations] = parameters.fields()?;
    let mut hash = Md5::new_with_prefix(password).chain_update(salt.bytes()?).finalize();
    for _ in 1..checked_iterations(iterations.number()?)? {
        hash = Md5::digest(hash);
    }
    let (key, iv) = hash.split_at(8);
    Ok(decrypt_cbc::<Des>(key, iv, data))
}

/// The six ciphers of RFC 7292, appendix C.
fn decrypt_pkcs12(oid: &str, parameters: &Value<'_>, data: &[u8], password: &[u8]) -> Result<Option<Vec<u8>>> {
    type Cipher = fn(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>>;
    let (cipher, key_bytes): (Cipher, usize) = match oid.strip_prefix("1.2.840.113549.1.12.1.") {
        Some("1") => (decrypt_rc4, 16),
        Some("2") => (decrypt_rc4, 5),
        Some("3") => (decrypt_cbc::<TdesEde3>, 24),
        Some("4") => (decrypt_cbc::<TdesEde2>, 16),
        Some("5") => (decrypt_cbc::<Rc2>, 16),
        Some("6") => (decrypt_cbc::<Rc2>, 5),
        _ => bail!("it is encrypted with {oid}, which Zabra does not know"),
    };
    let [salt, iterations] = parameters.fields()?;
    let salt = salt.bytes()?;
    let iterations = checked_iterations(iterations.number()?)?;
    let key = derive_key::<Sha1>(password, &salt, Pkcs12KeyType::EncryptionKey, iterations, key_bytes)?;
    let iv = derive_key::<Sha1>(password, &salt, Pkcs12KeyType::Iv, iterations, 8)?;
    Ok(cipher(&key, &iv, data))
}

fn decrypt_cbc<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(data).ok()
}

fn decrypt_rc4(key: &[u8], _iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    let mut plain = data.to_vec();
    Rc4::new_from_slice(key).ok()?.apply_keystream(&mut plain);
    Some(plain)
}
