//! Issues a certificate, or checks a certificate that the user provides.

use std::time::SystemTime;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, UnixTime};
use secrecy::{ExposeSecret, SecretString};
use x509_parser::parse_x509_certificate;
use zabra_trust::{
    Certificate, ClientAuth, Distrust, Identity, Policy, UnusableIdentity, Usage, Verifier, fingerprint, pem,
};

const MALFORMED: &str = "ca.crt holds a malformed certificate";
const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Renewing this early leaves eight months in which the operator may be absent.
const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(120 * 24);
/// The longest time before its expiry that a certificate counts as expiring.
const LONGEST_WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);

/// A certificate chain, its private key, and the authorities that the chain leads to, all in PEM.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub chain: String,
    pub key: SecretString,
    pub authorities: String,
    /// When the operator issued the certificate. `None` for a user's certificate.
    pub issued: Option<Timestamp>,
}

/// The time in which one certificate is valid.
struct Validity {
    from: Timestamp,
    until: Timestamp,
}

impl Credentials {
    /// Issues a certificate under a new authority. The authority's key is dropped at once, so nobody can ever issue a
    /// second certificate that the servers would trust.
    pub fn issue(hosts: &[String], now: Timestamp) -> Result<Self> {
        let named = |name: &str, hosts: &[String]| {
            let mut params = CertificateParams::new(hosts)?;
            params.distinguished_name.push(DnType::CommonName, format!("{name} {}", now.as_second()));
            // A server's clock may be behind the operator's.
            params.not_before = SystemTime::from(now - DAY).into();
            params.not_after = SystemTime::from(now + LIFETIME).into();
            anyhow::Ok(params)
        };
        let mut authority = named("Zabra peer authority", &[])?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut leaf = named("Zabra peer", hosts)?;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = leaf.signed_by(&key, &authority)?.pem();
        Ok(Self { chain, key: key.serialize_pem().into(), authorities: authority.pem(), issued: Some(now) })
    }

    /// The earliest expiry of any certificate in the chain.
    pub fn expires(&self) -> Option<Timestamp> {
        self.validities().map(|validity| validity.until).min()
    }

    /// Whether a certificate of the chain is near its end.
    ///
    /// The warning period is a tenth of the lifetime, up to a month. With a fixed period, a short-lived certificate
    /// would count as expiring before its issuer was due to renew it.
    pub fn is_expiring(&self, now: Timestamp) -> bool {
        self.validities().any(|Validity { from, until }| {
            let warning = (until.duration_since(from) / 10).min(LONGEST_WARNING);
            until.duration_since(now) < warning
        })
    }

    fn validities(&self) -> impl Iterator<Item = Validity> + use<> {
        certificates(&self.chain).into_iter().flatten().filter_map(|der| {
            let (_, parsed) = parse_x509_certificate(&der).ok()?;
            let from = Timestamp::from_second(parsed.validity().not_before.timestamp()).ok()?;
            let until = Timestamp::from_second(parsed.validity().not_after.timestamp()).ok()?;
            Some(Validity { from, until })
        })
    }

    /// Whether the operator should issue a replacement, given that the spec names no certificate. A user's certificate
    /// that is still in use is then due at once.
    pub fn is_renewal_due(&self, now: Timestamp) -> bool {
        self.issued.is_none_or(|issued| now.duration_since(issued) > RENEW_AFTER)
    }

    /// Whether the operator issued the certificate and should have renewed it a month ago.
    pub fn is_renewal_overdue(&self, now: Timestamp) -> bool {
        self.issued.is_some_and(|issued| now.duration_since(issued) > RENEW_AFTER + 30 * DAY)
    }

    /// Compares everything but the keys: only one key suits a chain.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.chain == other.chain && self.authorities == other.authorities && self.issued == other.issued
    }

    /// The fingerprint of the chain's first certificate.
    pub fn fingerprint(&self) -> String {
        fingerprints(&self.chain).next().unwrap_or_default()
    }

    /// Whether the certificate names the host. An expired certificate does too.
    pub fn is_for(&self, host: &str) -> bool {
        let Some(chain) = certificates(&self.chain) else { return false };
        Certificate::parse(&chain[0]).is_ok_and(|leaf| leaf.is_valid_for(host))
    }

    /// Checks that the chain, the key and the authorities belong together. An expired certificate passes, because a
    /// renewal can still replace it.
    pub fn check_integrity(&self, now: Timestamp) -> Result<()> {
        self.check(&[], now).or_else(|_| self.check(&[], self.expires().unwrap_or(now)))
    }

    /// Checks that servers on these hosts would accept one another. Errors end up in conditions, so they quote nothing
    /// from the Secret.
    pub fn check(&self, hosts: &[String], now: Timestamp) -> Result<()> {
        let first = certificates(&self.chain).context("tls.crt holds no PEM certificate")?.remove(0);
        let trusted = certificates(&self.authorities).context("ca.crt holds no PEM certificate")?;
        let is_itself_trusted = trusted.contains(&first);
        let policy = Policy { client_auth: ClientAuth::Need, verifies_hostnames: true };
        let verifier = Verifier::new(trusted, policy).ok().context(MALFORMED)?;
        ensure!(
            verifier.has_authority() || is_itself_trusted,
            "ca.crt holds no authority: none of its certificates has CA:TRUE"
        );
        let identity = identity(&self.chain, self.key.expose_secret())?;
        let chain = identity.chain();
        // A renewal waits until the servers report the first certificate as their own.
        ensure!(chain[0] == first, "tls.crt must begin with the certificate of tls.key");

        // Servers overlook the dates and usages of a certificate that is itself trusted. The operator does not, because
        // it would otherwise roll out a certificate that it reports as expired.
        let now = UnixTime::since_unix_epoch(now.as_duration().unsigned_abs());
        identity.certificate.check_dates(now).map_err(explain)?;
        for usage in [Usage::Server, Usage::Client] {
            ensure!(identity.certificate.allows(usage), explain(Distrust::WrongUsage(usage.name())));
            verifier.verify(&chain[0], &chain[1..], now, usage).map_err(explain)?;
        }
        for host in hosts {
            ensure!(identity.certificate.is_valid_for(host), "tls.crt is not valid for {host}");
        }
        Ok(())
    }
}

/// Checks that a server could show the chain, and sign with the key. Errors quote neither.
pub fn check_key_pair(chain: &str, key: &str) -> Result<()> {
    identity(chain, key).map(drop)
}

/// Reads the two files with the code that a server uses.
fn identity(chain: &str, key: &str) -> Result<Identity> {
    let chain = certificates(chain).context("tls.crt holds no PEM certificate")?;
    let Ok(Some(pem::Key::Plain(key))) = pem::private_key(key) else { bail!("tls.key holds no unencrypted PEM key") };
    Identity::new(&key, &chain).map_err(|cause| match cause {
        UnusableIdentity::Key(cause) => anyhow!("tls.key cannot sign: {cause}"),
        UnusableIdentity::DamagedCertificate => anyhow!("tls.crt holds a malformed certificate"),
        UnusableIdentity::WrongKey => anyhow!("tls.key is not a usable key of tls.crt"),
    })
}

/// The SHA-256 of each certificate, in the form in which servers report it.
pub fn fingerprints(pem: &str) -> impl Iterator<Item = String> + use<> {
    certificates(pem).into_iter().flatten().map(|certificate| fingerprint(&certificate))
}

/// `None` if the text is malformed or holds no certificate.
fn certificates(text: &str) -> Option<Vec<CertificateDer<'static>>> {
    pem::certificates(text).ok().filter(|all| !all.is_empty())
}

fn explain(cause: Distrust) -> anyhow::Error {
    match cause {
        Distrust::Expired => anyhow!("tls.crt has expired"),
        Distrust::NotValidYet => anyhow!("tls.crt is not valid yet"),
        Distrust::WrongUsage(_) => anyhow!("tls.crt needs both usages, server auth and client auth"),
        Distrust::UnknownIssuer => anyhow!("tls.crt is not a server's certificate that leads to one in ca.crt"),
        other => anyhow!("tls.crt would be refused: {other}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::NOW;

    fn hosts(count: u16) -> Vec<String> {
        (0..count).map(|ordinal| format!("demo-{ordinal}.apps.svc")).collect()
    }

    #[test]
    fn what_is_issued_holds_from_a_day_ago_until_it_expires() {
        let issued = Credentials::issue(&hosts(9), NOW).unwrap();
        let at = |time| issued.check(&hosts(9), time).map_err(|error| error.to_string());
        assert_eq!([at(NOW - DAY), at(issued.expires().unwrap())], [Ok(()), Ok(())]);
        assert_eq!(at(NOW - 2 * DAY).unwrap_err(), "tls.crt is not valid yet");
        assert_eq!(at(NOW + 366 * DAY).unwrap_err(), "tls.crt has expired");
    }

    #[test]
    fn only_an_authority_or_the_certificate_itself_is_an_anchor() {
        let params = |name: &str| {
            let mut params = CertificateParams::new(hosts(1)).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let signer = CertifiedIssuer::self_signed(params("no authority"), KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let check = |chain, authorities| {
            let credentials = Credentials { chain, key: key.serialize_pem().into(), authorities, issued: None };
            credentials.check(&hosts(1), NOW).map_err(|error| error.to_string())
        };
        let signed = params("leaf").signed_by(&key, &signer).unwrap().pem();
        assert!(check(signed.clone(), signer.pem()).unwrap_err().contains("CA:TRUE"));
        let bundle = signer.pem() + &Credentials::issue(&[], NOW).unwrap().authorities;
        assert!(check(signed, bundle).unwrap_err().contains("leads to one in ca.crt"));
        let own = params("leaf").self_signed(&key).unwrap().pem();
        assert_eq!(check(own.clone(), own), Ok(()));
    }

    #[test]
    fn a_key_pair_may_have_its_chain_in_any_order_unless_it_is_the_peers() {
        let issued = Credentials::issue(&hosts(1), NOW).unwrap();
        let reversed = Credentials { chain: format!("{}{}", issued.authorities, issued.chain), ..issued };
        check_key_pair(&reversed.chain, reversed.key.expose_secret()).unwrap();
        assert!(reversed.check(&hosts(1), NOW).unwrap_err().to_string().contains("must begin with"));
    }

    #[test]
    fn a_short_lived_certificate_is_expiring_only_in_its_last_tenth() {
        let mut params = CertificateParams::default();
        params.not_before = SystemTime::from(NOW).into();
        params.not_after = SystemTime::from(NOW + 20 * DAY).into();
        let short = params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
        let mut credentials = Credentials::issue(&hosts(1), NOW).unwrap();
        credentials.chain += &short;
        assert_eq!(credentials.expires(), Some(NOW + 20 * DAY));
        assert_eq!([17, 19, 21].map(|days| credentials.is_expiring(NOW + days * DAY)), [false, true, true]);
    }

    #[test]
    fn credentials_that_would_lock_servers_out_are_refused() {
        let [good, other] = [(); 2].map(|()| Credentials::issue(&hosts(3), NOW).unwrap());
        for (bad, voters, why) in [
            (good.clone(), 4, "not valid for demo-3.apps.svc"),
            (Credentials { key: other.key, ..good.clone() }, 3, "not a usable key of tls.crt"),
            (Credentials { key: "hunter2".into(), ..good.clone() }, 3, "no unencrypted PEM key"),
            (Credentials { authorities: other.authorities, ..good.clone() }, 3, "leads to one in ca.crt"),
            (Credentials { authorities: "hunter2".into(), ..good.clone() }, 3, "ca.crt holds no PEM"),
            (Credentials { chain: "hunter2".into(), ..good.clone() }, 3, "tls.crt holds no PEM"),
        ] {
            let error = format!("{:#}", bad.check(&hosts(voters), NOW).unwrap_err());
            assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
        }
    }
}
