//! Certificates and keys in PEM, read as loosely as Apache reads them.
//!
//! Apache takes any label that holds `CERTIFICATE` or `PRIVATE KEY`, in any case and between any number of hyphens. It
//! also takes a block that begins on the line on which another ends, as `cat` makes of files without a final newline.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, Reader, SliceReader, Tag, Tagged};
use rustls::pki_types::CertificateDer;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Why a text cannot be read. The message quotes nothing from the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPem {
    #[error("a PEM block is cut short or damaged")]
    Damaged,
    #[error("the key has OpenSSL's own encryption (Proc-Type), and `openssl pkcs8 -topk8` converts it")]
    TraditionalEncryption,
}

/// The DER of a private key.
pub enum Key {
    Plain(Vec<u8>),
    /// An EncryptedPrivateKeyInfo of PKCS#8.
    Encrypted(Vec<u8>),
}

struct Block<'a> {
    /// In capitals.
    label: String,
    body: &'a str,
}

/// Returns the certificates in their order.
pub fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, BadPem> {
    let mut certificates = Vec::new();
    for block in blocks(text)? {
        if block.label.contains("CERTIFICATE") && !block.label.contains("REQUEST") {
            // In a TRUSTED CERTIFICATE, OpenSSL's own settings follow the certificate.
            let der = block.decode()?;
            let certificate = SliceReader::new(&der).and_then(|mut reader| reader.tlv_bytes());
            certificates.push(certificate.map_err(|_| BadPem::Damaged)?.to_vec().into());
        }
    }
    Ok(certificates)
}

/// Returns the first private key.
pub fn private_key(text: &str) -> Result<Option<Key>, BadPem> {
    let Some(block) = blocks(text)?.into_iter().find(|block| block.label.contains("PRIVATE KEY")) else {
        return Ok(None);
    };
    if block.body.contains("Proc-Type:") {
        return Err(BadPem::TraditionalEncryption);
    }
    let der = block.decode()?;
    Ok(Some(if is_encrypted(&der).map_err(|_| BadPem::Damaged)? { Key::Encrypted(der) } else { Key::Plain(der) }))
}

/// Every plain form begins with its version number, and the encrypted form begins with its algorithm.
fn is_encrypted(key: &[u8]) -> pkcs8::der::Result<bool> {
    let mut fields = SliceReader::new(AnyRef::from_der(key)?.value())?;
    Ok(AnyRef::decode(&mut fields)?.tag() == Tag::Sequence)
}

fn blocks(text: &str) -> Result<Vec<Block<'_>>, BadPem> {
    let mut blocks = Vec::new();
    // The label of the block that is open, and the place in `text` at which its body begins.
    let mut open: Option<(String, usize)> = None;
    let mut line_start = 0;
    for line in text.split_inclusive(['\n', '\r']) {
        let mut piece_start = line_start;
        line_start += line.len();
        if line.trim_start().starts_with('#') {
            continue;
        }
        for piece in line.split_inclusive('-') {
            let piece_end = piece_start + piece.len();
            // A boundary has hyphens on both sides.
            if text[..piece_start].ends_with('-') && piece.ends_with('-') {
                let boundary = piece.trim_end_matches('-').to_ascii_uppercase();
                if let Some(label) = boundary.strip_prefix("BEGIN ") {
                    if open.replace((label.into(), piece_end)).is_some() {
                        return Err(BadPem::Damaged);
                    }
                } else if boundary.starts_with("END ")
                    && let Some((label, body_start)) = open.take()
                {
                    blocks.push(Block { label, body: text[body_start..piece_start].trim_matches('-') });
                }
            }
            piece_start = piece_end;
        }
    }
    if open.is_some() { Err(BadPem::Damaged) } else { Ok(blocks) }
}

impl Block<'_> {
    fn decode(&self) -> Result<Vec<u8>, BadPem> {
        BASE64.decode(self.body.split_ascii_whitespace().collect::<String>()).map_err(|_| BadPem::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sequence that holds the number 0.
    const DER: &[u8] = b"\x30\x03\x02\x01\x00";
    const BLOCK: &str = "-----BEGIN CERTIFICATE-----\nMAMCAQA=\n-----END CERTIFICATE-----";

    #[test]
    fn every_spelling_that_apache_takes_is_read() {
        for (text, count) in [
            (format!("subject=CN = zk-1\n{BLOCK}\n"), 1),
            (format!("{BLOCK}{BLOCK}"), 2),
            (BLOCK.replace('\n', "\r\n"), 1),
            (BLOCK.replace('\n', " "), 1),
            (BLOCK.replace("-----", "--").replace("CERTIFICATE", "X509 Certificate").replace('=', ""), 1),
            (BLOCK.replace("CERT", "TRUSTED CERT").replace("MAMCAQA=", "MAMCAQAwAA=="), 1),
            (BLOCK.replace("CERTIFICATE", "CERTIFICATE REQUEST"), 0),
            (format!("# {}\n{BLOCK}", BLOCK.replace('\n', "\n# ")), 1),
        ] {
            assert_eq!(certificates(&text), Ok(vec![DER.into(); count]), "{text}");
        }
    }

    #[test]
    fn a_file_that_is_half_written_is_an_error() {
        for text in [&BLOCK[..32], &format!("{}\n{BLOCK}", &BLOCK[..32]), &BLOCK.replace("AQA=", "")] {
            assert_eq!(certificates(text), Err(BadPem::Damaged), "{text}");
        }
    }

    #[test]
    fn the_bytes_and_not_the_label_say_whether_a_key_is_encrypted() {
        let key = |body| private_key(&BLOCK.replace("CERTIFICATE", "RSA PRIVATE KEY").replace("MAMCAQA=", body));
        assert!(matches!(key("MAMCAQA="), Ok(Some(Key::Plain(_)))));
        assert!(matches!(key("MAIwAA=="), Ok(Some(Key::Encrypted(_)))));
        assert!(matches!(key("Proc-Type: 4,ENCRYPTED\n\nMAMCAQA="), Err(BadPem::TraditionalEncryption)));
        assert!(matches!(private_key(BLOCK), Ok(None)));
    }
}
