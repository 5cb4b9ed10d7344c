//! The keys that a program holds, each with its chain, and the choice of one for a handshake.

use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::prelude::{FromDer, ParsedExtension, SubjectPublicKeyInfo, X509Certificate};

use crate::certificate::{Certificate, Usage, decode, format_name};
use crate::crypto::{UnusableKey, load_private_key, suit_to_certificate};

/// Java refuses a longer chain.
const MAX_CHAIN: usize = 10;

/// Why a key and some certificates make no [`Identity`]. The message quotes nothing from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnusableIdentity {
    #[error(transparent)]
    Key(#[from] UnusableKey),
    #[error("a certificate is damaged")]
    DamagedCertificate,
    #[error("the key is not that of the first certificate, nor of any other")]
    WrongKey,
}

/// A private key, its certificate, and the certificates of the issuers above that.
#[derive(Clone, Debug)]
pub struct Identity {
    /// What the key's own certificate claims.
    pub certificate: Certificate,
    certified_key: Arc<CertifiedKey>,
    /// The DER of the issuer's name in each certificate of the chain.
    issuers: Vec<Vec<u8>>,
}

impl Identity {
    /// Finds the chain of `key` among `certificates`, which may be in any order and may include unrelated ones.
    pub fn new(key: &[u8], certificates: &[CertificateDer<'static>]) -> Result<Self, UnusableIdentity> {
        let key = load_private_key(key)?;
        let parsed: Result<Vec<_>, _> = certificates.iter().map(decode).collect();
        let parsed = parsed.map_err(|_| UnusableIdentity::DamagedCertificate)?;
        let own = parsed.iter().position(|candidate| is_for_key(candidate, &*key)).ok_or(UnusableIdentity::WrongKey)?;
        let places = places_of_chain(own, &parsed);
        let chain = places.iter().map(|place| certificates[*place].clone()).collect();
        Ok(Self {
            certificate: Certificate::parse(&certificates[own]).map_err(|_| UnusableIdentity::DamagedCertificate)?,
            certified_key: Arc::new(CertifiedKey::new(chain, suit_to_certificate(key, &parsed[own]))),
            issuers: places.iter().map(|place| parsed[*place].issuer().as_raw().to_vec()).collect(),
        })
    }

    /// The key's own certificate, followed by those of its issuers.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.certified_key.cert
    }

    pub fn key(&self) -> &dyn SigningKey {
        &*self.certified_key.key
    }
}

/// Only the bits of the public keys are compared, because a certificate may give an RSA key another algorithm's name.
fn is_for_key(certificate: &X509Certificate<'_>, key: &dyn SigningKey) -> bool {
    let Some(der) = key.public_key() else { return false };
    let Ok((_rest, public_key)) = SubjectPublicKeyInfo::from_der(&der) else { return false };
    public_key.subject_public_key.data == certificate.public_key().subject_public_key.data
}

/// Returns `own`, and then the places of the certificates above that one. An issuer may have several, as when two
/// authorities have signed it.
fn places_of_chain(own: usize, all: &[X509Certificate<'_>]) -> Vec<usize> {
    let mut chain = vec![own];
    let mut next = 0;
    while let Some(&subject) = chain.get(next) {
        for (place, candidate) in all.iter().enumerate() {
            let is_new = !chain.iter().any(|taken| all[*taken] == *candidate);
            if chain.len() < MAX_CHAIN && is_new && names_as_issuer(&all[subject], candidate) {
                chain.push(place);
            }
        }
        next += 1;
    }
    chain
}

/// Names and key ids decide, and no signature is checked: the other side may know algorithms that this side does not.
fn names_as_issuer(certificate: &X509Certificate<'_>, candidate: &X509Certificate<'_>) -> bool {
    let issuer = format_name(certificate.issuer());
    if !issuer.eq_ignore_ascii_case(&format_name(candidate.subject())) {
        return false;
    }
    let issuers_key_id = certificate.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(authority) => authority.key_identifier.as_ref(),
        _ => None,
    });
    let candidates_key_id = candidate.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id),
        _ => None,
    });
    match issuers_key_id.zip(candidates_key_id) {
        Some((wanted, found)) => wanted == found,
        // A certificate that names itself as its issuer ends the chain, although others may have the same name.
        None => issuer != format_name(certificate.subject()),
    }
}

/// All the identities of one key store.
///
/// A handshake gets one whose signatures the other side can check. As in Java, one that is within its dates and allows
/// the usage is preferred, and otherwise the first is.
#[derive(Debug)]
pub struct Identities(pub Vec<Identity>);

impl Identities {
    /// The identity that a handshake gets if the other side asks for nothing special.
    pub fn preferred(&self, usage: Usage) -> Option<&Identity> {
        best(self.0.iter(), usage, |_| true)
    }

    fn choose(
        &self,
        usage: Usage,
        schemes: &[SignatureScheme],
        is_asked_for: impl Fn(&Identity) -> bool,
    ) -> Option<Arc<CertifiedKey>> {
        let usable = self.0.iter().filter(|identity| identity.key().choose_scheme(schemes).is_some());
        Some(best(usable, usage, is_asked_for)?.certified_key.clone())
    }
}

fn best<'a>(
    identities: impl Iterator<Item = &'a Identity>,
    usage: Usage,
    is_asked_for: impl Fn(&Identity) -> bool,
) -> Option<&'a Identity> {
    let now = UnixTime::now();
    identities.min_by_key(|identity| {
        let Identity { certificate, .. } = identity;
        (!certificate.allows(usage), !is_asked_for(identity), certificate.check_dates(now).is_err())
    })
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.choose(Usage::Server, hello.signature_schemes(), |identity| {
            hello.server_name().is_none_or(|host| identity.certificate.is_valid_for(host))
        })
    }
}

impl ResolvesClientCert for Identities {
    fn resolve(&self, accepted_issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.choose(Usage::Client, schemes, |identity| {
            identity.issuers.iter().any(|issuer| accepted_issuers.contains(&issuer.as_slice()))
        })
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{ExtendedKeyUsagePurpose, date_time_ymd};

    use super::*;
    use crate::fixtures::{Holder, authority_named, named};

    fn identity(holder: &Holder, store: &[&Holder]) -> Result<Identity, UnusableIdentity> {
        let certificates: Vec<_> = store.iter().map(|holder| holder.der.clone()).collect();
        Identity::new(&holder.key.serialize_der(), &certificates)
    }

    #[test]
    fn a_chain_is_put_in_order_and_leaves_out_what_is_unrelated() {
        let root = Holder::self_signed(authority_named("root"));
        let intermediate = root.issue(authority_named("intermediate"));
        let leaf = intermediate.issue(named("zk1"));
        let other = intermediate.issue(named("zk2"));

        let found = identity(&leaf, &[&root, &other, &intermediate, &leaf, &root]).unwrap();
        assert_eq!(found.chain(), [&leaf, &intermediate, &root].map(|holder| holder.der.clone()));
        assert_eq!(identity(&leaf, &[&other, &intermediate]).unwrap_err(), UnusableIdentity::WrongKey);
    }

    #[test]
    fn of_several_keys_the_one_that_can_work_is_shown() {
        let root = Holder::self_signed(authority_named("root"));
        let mut expired = named("expired");
        expired.not_after = date_time_ymd(2001, 1, 1);
        let only_for = |name, usage| {
            let mut params = named(name);
            params.extended_key_usages = vec![usage];
            params
        };
        let holders = [
            root.issue(expired),
            root.issue(only_for("server", ExtendedKeyUsagePurpose::ServerAuth)),
            Holder::self_signed(only_for("foreign", ExtendedKeyUsagePurpose::ClientAuth)),
            root.issue(only_for("client", ExtendedKeyUsagePurpose::ClientAuth)),
        ];
        let all = Identities(holders.iter().map(|holder| identity(holder, &[holder]).unwrap()).collect());

        assert_eq!(all.preferred(Usage::Server).unwrap().certificate.subject, "CN=server");
        let root_name = decode(&root.der).unwrap().subject().as_raw().to_vec();
        let shown = |scheme| ResolvesClientCert::resolve(&all, &[&root_name], &[scheme]);
        assert_eq!(shown(SignatureScheme::ECDSA_NISTP256_SHA256).unwrap().cert[0], holders[3].der);
        assert!(shown(SignatureScheme::RSA_PSS_SHA256).is_none());
    }
}
