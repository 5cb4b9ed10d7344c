//! Checks the chains that Java accepts and webpki will not look at.
//!
//! In such a chain the first certificate has version 1 or is marked `CA:TRUE`, or some certificate has
//! `anyExtendedKeyUsage`, a critical policy, or RSA-PSS in another encoding than webpki's.
//!
//! Every check of webpki's is made here too, except that of name constraints. So an issuer that has name constraints
//! does not count. Otherwise such an issuer could escape its constraints by signing a certificate of one of these kinds.

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::oid_registry::{
    OID_NIST_HASH_SHA256, OID_NIST_HASH_SHA384, OID_NIST_HASH_SHA512, OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_RSASSAPSS,
    OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA,
};
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Version};
use x509_parser::signature_algorithm::RsaSsaPssParams;

use super::Distrust;
use crate::certificate::{Usage, allows, check_dates, check_key_length, decode};
use crate::crypto::has_signed;

/// A caller chooses the intermediates, so their number must bound the signatures that are checked.
const MAX_INTERMEDIATES: usize = 9;
const ECDSA_WITH_SHA1: &str = "1.2.840.10045.4.1";

/// Climbs from `leaf` through `intermediates`, in whichever order those are, to one of `authorities`.
pub(super) fn verify(
    leaf: &X509Certificate<'_>,
    intermediates: &[CertificateDer<'_>],
    authorities: &[CertificateDer<'_>],
    now: UnixTime,
    usage: Usage,
) -> Result<(), Distrust> {
    let authorities: Vec<_> = authorities.iter().flat_map(decode).collect();
    let intermediates = intermediates.iter().take(MAX_INTERMEDIATES).flat_map(decode);
    let mut unused: Vec<_> = intermediates.filter(|certificate| certificate.is_ca()).collect();
    let mut current = leaf.clone();
    check_dates(current.validity(), now)?;
    // As in Java, an authority's certificate that is only for signing other certificates identifies nobody.
    if leaf.is_ca() && leaf.key_usage().is_ok_and(|usage| usage.is_some_and(|usage| !usage.value.digital_signature())) {
        return Err(Distrust::OnlyForIssuing);
    }
    let mut intermediates_passed = 0;
    loop {
        check_extensions(&current, usage)?;
        check_signature_algorithm(&current)?;
        if let Some(place) = find_issuer(&current, &authorities) {
            return check_name_constraints(&authorities[place]);
        }
        let Some(place) = find_issuer(&current, &unused) else {
            // A signature by a short key is never found to be right, so the key is the more telling cause.
            for candidate in authorities.iter().chain(&unused).filter(|other| is_named_as_issuer(other, &current)) {
                check_key_length(candidate)?;
            }
            return Err(Distrust::UnknownIssuer);
        };
        current = unused.remove(place);
        check_dates(current.validity(), now).map_err(|_| Distrust::IssuerOutOfDate)?;
        check_name_constraints(&current)?;
        check_right_to_sign(&current, intermediates_passed)?;
        intermediates_passed += 1;
    }
}

fn find_issuer(certificate: &X509Certificate<'_>, candidates: &[X509Certificate<'_>]) -> Option<usize> {
    candidates.iter().position(|other| is_named_as_issuer(other, certificate) && has_signed(other, certificate))
}

fn is_named_as_issuer(candidate: &X509Certificate<'_>, certificate: &X509Certificate<'_>) -> bool {
    candidate.subject().as_raw() == certificate.issuer().as_raw()
}

fn check_extensions(certificate: &X509Certificate<'_>, usage: Usage) -> Result<(), Distrust> {
    for extension in certificate.extensions().iter().filter(|extension| extension.critical) {
        match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::SubjectAlternativeName(_)
            | ParsedExtension::NameConstraints(_) => {}
            // No policy is required, so every policy is acceptable.
            ParsedExtension::CertificatePolicies(_) => {}
            _ => return Err(Distrust::UnknownCriticalExtension),
        }
    }
    if allows(certificate, usage) { Ok(()) } else { Err(Distrust::WrongUsage(usage.name())) }
}

fn check_signature_algorithm(certificate: &X509Certificate<'_>) -> Result<(), Distrust> {
    let algorithm = &certificate.signature_algorithm;
    if *algorithm != certificate.tbs_certificate.signature {
        return Err(Distrust::Damaged);
    }
    if [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&algorithm.algorithm) {
        // Before 1.1, `openssl x509 -req` made version 1 with SHA-1 by default, and ensembles still run on those.
        return if certificate.version() == X509Version::V1 { Ok(()) } else { Err(Distrust::WeakHash) };
    }
    if algorithm.algorithm == OID_PKCS1_MD5WITHRSAENC || algorithm.algorithm.to_id_string() == ECDSA_WITH_SHA1 {
        return Err(Distrust::WeakHash);
    }
    if algorithm.algorithm == OID_PKCS1_RSASSAPSS {
        let parameters = algorithm.parameters.as_ref().and_then(|any| RsaSsaPssParams::try_from(any).ok());
        let parameters = parameters.ok_or(Distrust::Damaged)?;
        let lengths = [(OID_NIST_HASH_SHA256, 32), (OID_NIST_HASH_SHA384, 48), (OID_NIST_HASH_SHA512, 64)];
        let hash = lengths.into_iter().find(|(hash, _)| hash == parameters.hash_algorithm_oid());
        let (_, hash_length) = hash.ok_or(Distrust::WeakHash)?;
        if parameters.salt_length() != hash_length {
            return Err(Distrust::UnusualPssSalt);
        }
    }
    Ok(())
}

fn check_name_constraints(issuer: &X509Certificate<'_>) -> Result<(), Distrust> {
    if matches!(issuer.name_constraints(), Ok(None)) { Ok(()) } else { Err(Distrust::Constrained) }
}

fn check_right_to_sign(intermediate: &X509Certificate<'_>, intermediates_below: u32) -> Result<(), Distrust> {
    let constraints = intermediate.basic_constraints().ok().flatten().ok_or(Distrust::Damaged)?;
    let key_usage = intermediate.key_usage().map_err(|_| Distrust::Damaged)?;
    let is_near_enough = constraints.value.path_len_constraint.is_none_or(|most| intermediates_below <= most);
    let may_sign = key_usage.is_none_or(|usage| usage.value.key_cert_sign());
    if is_near_enough && may_sign { Ok(()) } else { Err(Distrust::Constrained) }
}
