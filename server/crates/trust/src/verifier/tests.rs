//! The verifier against certificates that are made for each test.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair,
    KeyUsagePurpose, NameConstraints, SanType, date_time_ymd,
};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection, SupportedProtocolVersion};

use super::*;
use crate::crypto_provider;
use crate::fixtures::{Holder, as_version_1, authority_named, named, new_key};

const STRICT: Policy = Policy { client_auth: ClientAuth::Need, verifies_hostnames: true };
const UNKNOWN_ISSUER: Result<(), Error> = Err(Error::InvalidCertificate(CertificateError::UnknownIssuer));

fn provider() -> Arc<CryptoProvider> {
    crypto_provider(ring::DEFAULT_CIPHER_SUITES.to_vec())
}

fn trusting(trusted: &Holder, policy: Policy) -> Verifier {
    Verifier::new(vec![trusted.der.clone()], policy).unwrap()
}

/// Checks a caller that presents `leaf` and `intermediates`, against a trust store that holds only `trusted`.
fn check_caller(trusted: &Holder, leaf: &Holder, intermediates: &[&Holder]) -> Result<(), Error> {
    let intermediates: Vec<_> = intermediates.iter().map(|holder| holder.der.clone()).collect();
    trusting(trusted, STRICT).verify_client_cert(&leaf.der, &intermediates, UnixTime::now()).map(drop)
}

/// Checks the server that was dialled as `host`.
fn check_server(verifier: &Verifier, leaf: &Holder, host: &str) -> Result<(), Error> {
    let host = ServerName::try_from(host).unwrap();
    verifier.verify_server_cert(&leaf.der, &[], &host, &[], UnixTime::now()).map(drop)
}

#[test]
fn a_chain_must_lead_to_a_trusted_authority() {
    let root = Holder::self_signed(authority_named("root"));
    let intermediate = root.issue(authority_named("intermediate"));
    let leaf = intermediate.issue(named("zk1"));

    assert_eq!(check_caller(&root, &leaf, &[&intermediate]), Ok(()));
    assert_eq!(check_caller(&root, &leaf, &[]), UNKNOWN_ISSUER);
    assert_eq!(check_caller(&root, &Holder::self_signed(named("zk1")), &[]), UNKNOWN_ISSUER);
}

#[test]
fn a_certificate_in_the_trust_store_is_believed_and_cannot_sign_others() {
    let trusted = Holder::self_signed(named("zk1"));

    assert_eq!(check_caller(&trusted, &trusted, &[]), Ok(()));
    assert_eq!(check_caller(&trusted, &trusted.issue(named("zk2")), &[]), UNKNOWN_ISSUER);
    assert_eq!(check_caller(&trusted, &trusted.issue_version_1("zk2"), &[]), UNKNOWN_ISSUER);
}

#[test]
fn dates_bind_every_certificate_but_one_in_the_trust_store() {
    let root = Holder::self_signed(authority_named("root"));
    for (year, cause) in [(2000, CertificateError::Expired), (3000, CertificateError::NotValidYet)] {
        let mut params = named("zk1");
        params.not_before = date_time_ymd(year, 1, 1);
        params.not_after = date_time_ymd(year + 1, 1, 1);
        let leaf = root.issue(params);
        assert_eq!(check_caller(&root, &leaf, &[]), Err(cause.into()));
        assert_eq!(check_caller(&leaf, &leaf, &[]), Ok(()));
    }
}

/// Checks a caller's certificate that is marked `CA:TRUE`, under two intermediates that `change` may spoil. The caller
/// sends them in the wrong order.
fn check_marked_leaf(change: fn([&mut CertificateParams; 3])) -> Result<(), Distrust> {
    let [mut upper, mut lower, mut leaf] = ["upper", "lower", "zk1"].map(authority_named);
    change([&mut upper, &mut lower, &mut leaf]);
    let root = Holder::self_signed(authority_named("root"));
    let upper = root.issue(upper);
    let lower = upper.issue(lower);
    let leaf = lower.issue(leaf);
    trusting(&root, STRICT).verify(&leaf.der, &[upper.der, lower.der], UnixTime::now(), Usage::Client)
}

#[test]
fn a_leaf_that_is_marked_as_an_authority_is_held_to_every_other_rule() {
    assert_eq!(check_marked_leaf(|_| {}), Ok(()));
    assert_eq!(check_marked_leaf(|[_, lower, _]| lower.is_ca = IsCa::ExplicitNoCa), Err(Distrust::UnknownIssuer));
    assert_eq!(check_marked_leaf(|[_, lower, _]| lower.is_ca = IsCa::Ca(BasicConstraints::Constrained(0))), Ok(()));
    assert_eq!(
        check_marked_leaf(|[upper, _, _]| upper.is_ca = IsCa::Ca(BasicConstraints::Constrained(0))),
        Err(Distrust::Constrained)
    );
    assert_eq!(
        check_marked_leaf(|[_, lower, _]| lower.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
        Err(Distrust::Constrained)
    );
    assert_eq!(
        check_marked_leaf(|[upper, _, _]| {
            let permitted_subtrees = vec![GeneralSubtree::DnsName("example.org".into())];
            upper.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        }),
        Err(Distrust::Constrained)
    );
    assert_eq!(
        check_marked_leaf(|[upper, _, _]| upper.not_after = date_time_ymd(2001, 1, 1)),
        Err(Distrust::IssuerOutOfDate)
    );
    assert_eq!(
        check_marked_leaf(|[_, _, leaf]| leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]),
        Err(Distrust::WrongUsage("clientAuth"))
    );
    assert_eq!(
        check_marked_leaf(|[_, lower, _]| {
            lower.custom_extensions = vec![CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0])];
            lower.custom_extensions[0].set_criticality(true);
        }),
        Err(Distrust::UnknownCriticalExtension)
    );
}

#[test]
fn an_intermediate_needs_the_right_key_and_not_only_the_right_name() {
    let root = Holder::self_signed(authority_named("root"));
    let intermediate = root.issue(authority_named("intermediate"));
    let namesake = Holder::self_signed(authority_named("intermediate"));

    assert_eq!(check_caller(&root, &intermediate.issue_version_1("zk1"), &[&namesake, &intermediate]), Ok(()));
    for leaf in [namesake.issue_version_1("zk1"), namesake.issue(named("zk1")), namesake.issue(authority_named("zk1"))]
    {
        assert_eq!(check_caller(&root, &leaf, &[&namesake, &intermediate]), UNKNOWN_ISSUER);
    }
}

#[test]
fn any_extended_key_usage_allows_both_sides() {
    let root = Holder::self_signed(authority_named("root"));
    let mut params = named("zk1");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::Any];
    let leaf = root.issue(params);

    assert_eq!(check_server(&trusting(&root, STRICT), &leaf, "zk1"), Ok(()));
    assert_eq!(check_caller(&root, &leaf, &[]), Ok(()));
}

#[test]
fn the_common_name_counts_only_if_no_alternative_name_is_a_host() {
    let root = Holder::self_signed(authority_named("root"));
    let with_alternative = |name| {
        let mut params = named("zk1");
        params.subject_alt_names = vec![name];
        check_server(&trusting(&root, STRICT), &root.issue(params), "zk1")
    };
    assert_eq!(with_alternative(SanType::URI("spiffe://example.org/zk".try_into().unwrap())), Ok(()));
    assert!(with_alternative(SanType::DnsName("zk2".try_into().unwrap())).is_err());
}

#[test]
fn version_1_needs_the_signature_of_a_trusted_authority_and_not_only_its_name() {
    let root = Holder::self_signed(authority_named("root"));
    let namesake = Holder::self_signed(authority_named("root"));

    assert_eq!(check_caller(&root, &root.issue_version_1("zk1"), &[]), Ok(()));
    assert_eq!(check_caller(&root, &namesake.issue_version_1("zk1"), &[]), UNKNOWN_ISSUER);
}

#[test]
fn version_1_is_an_authority_only_if_it_is_self_signed() {
    let mut root = Holder::self_signed(named("root"));
    root.der = as_version_1(&root.der, &root.key);
    let leaf = root.issue_version_1("zk1");

    assert_eq!(check_caller(&root, &leaf, &[]), Ok(()));
    assert_eq!(check_caller(&leaf, &leaf.issue_version_1("zk2"), &[]), UNKNOWN_ISSUER);
}

#[test]
fn version_1_is_no_way_around_name_constraints() {
    let mut params = authority_named("root");
    let permitted_subtrees = vec![GeneralSubtree::DnsName("example.org".into())];
    params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    let root = Holder::self_signed(params);
    let for_host = |host: &str| root.issue(CertificateParams::new([host.into()]).unwrap());

    assert_eq!(check_caller(&root, &for_host("zk1.example.org"), &[]), Ok(()));
    assert!(check_caller(&root, &for_host("zk1.example.com"), &[]).is_err());
    assert!(check_caller(&root, &root.issue_version_1("zk1.example.com"), &[]).is_err());
}

#[test]
fn a_common_name_is_no_way_around_name_constraints() {
    let mut params = authority_named("constrained");
    let permitted_subtrees = vec![GeneralSubtree::DnsName("example.org".into())];
    params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    let root = Holder::self_signed(authority_named("root"));
    let issuer = root.issue(params);
    for (name, is_allowed) in
        [("zk1.example.org", true), ("Billing App", true), ("zk1", false), ("badexample.org", false)]
    {
        let leaf = issuer.issue(named(name));
        assert_eq!(check_caller(&root, &leaf, &[&issuer]).is_ok(), is_allowed, "{name}");
        assert_eq!(check_caller(&issuer, &leaf, &[]).is_ok(), is_allowed, "{name}");
    }
}

#[test]
fn a_certificate_that_only_signs_others_identifies_nobody() {
    let root = Holder::self_signed(authority_named("root"));
    let mut params = authority_named("intermediate");
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let verdict = trusting(&root, STRICT).verify(&root.issue(params).der, &[], UnixTime::now(), Usage::Client);
    assert_eq!(verdict, Err(Distrust::OnlyForIssuing));
}

#[test]
fn a_certificate_for_servers_only_does_not_identify_a_caller() {
    let root = Holder::self_signed(authority_named("root"));
    let mut params = named("zk1");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let leaf = root.issue(params);

    assert_eq!(check_server(&trusting(&root, STRICT), &leaf, "zk1"), Ok(()));
    assert!(check_caller(&root, &leaf, &[]).is_err());
}

#[test]
fn a_dialled_server_must_be_trusted_and_by_default_must_have_the_dialled_name() {
    let root = Holder::self_signed(authority_named("root"));
    let leaf = root.issue(CertificateParams::new(["zk1".into(), "10.0.0.1".into(), "fd00::1".into()]).unwrap());
    let strict = trusting(&root, STRICT);
    let lenient = trusting(&root, Policy { verifies_hostnames: false, ..STRICT });

    for host in ["zk1", "10.0.0.1", "fd00::1"] {
        assert_eq!(check_server(&strict, &leaf, host), Ok(()), "{host}");
    }
    assert_eq!(check_server(&strict, &leaf, "zk2"), Err(CertificateError::NotValidForName.into()));
    assert_eq!(check_server(&lenient, &leaf, "zk2"), Ok(()));
    assert_eq!(check_server(&lenient, &Holder::self_signed(named("zk2")), "zk2"), UNKNOWN_ISSUER);
}

/// Presents `certificate`, and signs with `key`, which need not belong to that certificate.
fn identity(certificate: &Holder, key: &KeyPair) -> Arc<SingleCertAndKey> {
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let key = provider().key_provider.load_private_key(key.into()).unwrap();
    Arc::new(CertifiedKey::new(vec![certificate.der.clone()], key).into())
}

/// Runs a handshake with the host `zk1` in memory. Both sides use `verifier`.
fn shake_hands(
    version: &'static SupportedProtocolVersion,
    verifier: Verifier,
    caller: Option<Arc<SingleCertAndKey>>,
    server: Arc<SingleCertAndKey>,
) -> Result<(), Error> {
    let verifier = Arc::new(verifier);
    let server = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[version])?
        .with_client_cert_verifier(verifier.clone())
        .with_cert_resolver(server);
    let client = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[version])?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let client = match caller {
        Some(identity) => client.with_client_cert_resolver(identity),
        None => client.with_no_client_auth(),
    };
    let mut sender = Connection::from(ClientConnection::new(client.into(), "zk1".try_into().unwrap())?);
    let mut receiver = Connection::from(ServerConnection::new(server.into())?);
    while sender.is_handshaking() || receiver.is_handshaking() {
        let mut flight = Vec::new();
        while sender.wants_write() {
            sender.write_tls(&mut flight).unwrap();
        }
        assert!(!flight.is_empty(), "the handshake is stuck");
        let mut unread = &flight[..];
        while !unread.is_empty() {
            receiver.read_tls(&mut unread).unwrap();
            receiver.process_new_packets()?;
        }
        std::mem::swap(&mut sender, &mut receiver);
    }
    Ok(())
}

#[test]
fn each_side_must_hold_the_key_of_its_certificate() {
    let root = Holder::self_signed(authority_named("root"));
    let leaf = root.issue_version_1("zk1");
    let own_key = || identity(&leaf, &leaf.key);
    let another_key = || identity(&leaf, &new_key());
    let bad_signature = Err(CertificateError::BadSignature.into());

    for version in [&TLS12, &TLS13] {
        let outcome = |caller, server| shake_hands(version, trusting(&root, STRICT), Some(caller), server);
        assert_eq!(outcome(own_key(), own_key()), Ok(()), "{version:?}");
        assert_eq!(outcome(another_key(), own_key()), bad_signature, "{version:?}");
        assert_eq!(outcome(own_key(), another_key()), bad_signature, "{version:?}");
    }
}

#[test]
fn client_auth_decides_what_a_caller_must_show() {
    let server = Holder::self_signed(named("zk1"));
    let stranger = Holder::self_signed(named("stranger"));
    let outcome = |client_auth, caller: Option<&Holder>| {
        let verifier = trusting(&server, Policy { client_auth, ..STRICT });
        let caller = caller.map(|caller| identity(caller, &caller.key));
        shake_hands(&TLS13, verifier, caller, identity(&server, &server.key))
    };

    assert_eq!(outcome(ClientAuth::Need, None), Err(Error::NoCertificatesPresented));
    assert_eq!(outcome(ClientAuth::Want, None), Ok(()));
    assert_eq!(outcome(ClientAuth::Want, Some(&stranger)), UNKNOWN_ISSUER);
    assert_eq!(outcome(ClientAuth::None, Some(&stranger)), Ok(()));
}
