//! Renewing the peers' certificate, while each server loads the Secret in its own time.

use k8s_openapi::ByteString;
use k8s_openapi::jiff::SignedDuration;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{blocker, healthy, planned, steps, three};
use crate::fixtures::{NOW, VERSION, cluster, credentials};
use crate::observe::secrets::stored_keyring;
use crate::observed::{Observed, Server, ServerState, StoredKeyring};
use crate::plan::{Blocker, Step};
use crate::rules::renewal::keyring_at;
use crate::secrets::peer_secret;
use crate::tls::{Credentials, Keyring, RenewalStage};

const HALF_A_YEAR: SignedDuration = SignedDuration::from_hours(183 * 24);
const TRUST_NEW: &str = "have the servers trust a new peer certificate";

fn user_certificate() -> Option<Result<Credentials, String>> {
    Some(Ok(Credentials { issued: None, ..credentials() }))
}

fn take_step(observed: &mut Observed) {
    if let [Step::Renew { stage, .. }] = planned(&three(), observed)[..] {
        let keyring = keyring_at(stage, &three(), observed).unwrap().into();
        observed.secrets.keyring = StoredKeyring::Present { keyring, version: VERSION.into() };
    }
}

#[test]
fn servers_always_trust_one_another_and_end_with_what_is_wanted() {
    for seed in 0..10 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut observed = healthy();
        let first = observed.secrets.keyring().unwrap().current.fingerprint();
        observed.now += HALF_A_YEAR;
        for tick in 0..120 {
            match rng.random_range(0..20) {
                0 if tick < 40 => observed.secrets.user_certificate = user_certificate(),
                1 if tick < 40 => observed.secrets.user_certificate = None,
                ..8 => take_step(&mut observed),
                _ => observed.load_keyring(rng.random_range(1..=3)),
            }
            let reports = observed.servers.values().filter_map(Server::report);
            let loaded: Vec<_> = reports.map(|report| report.peer_certificates.as_ref().unwrap()).collect();
            for (shown, judge) in loaded.iter().flat_map(|shown| loaded.iter().map(move |judge| (shown, judge))) {
                // A keyring lists its own certificate's authority first.
                assert!(judge.trusted.contains(&shown.trusted[0]), "seed {seed}, tick {tick}");
            }
        }
        let keyring = observed.secrets.keyring().unwrap();
        assert!(keyring.renewal.is_none() && keyring.current.fingerprint() != first, "seed {seed}");
        match &observed.secrets.user_certificate {
            Some(wanted) => assert!(keyring.current.is_same_as(wanted.as_ref().unwrap())),
            None => assert_eq!(keyring.current.issued, Some(NOW + HALF_A_YEAR)),
        }
    }
}

#[test]
fn a_server_that_is_down_holds_up_a_renewal_only_for_its_grace_period() {
    let mut observed = healthy();
    observed.now += HALF_A_YEAR;
    observed.take_down(3, ServerState::Waiting("is starting".into()));
    assert!(steps(&three(), &observed).is_empty());
    observed.server_mut(3).is_overdue = true;
    assert_eq!(steps(&three(), &observed), [TRUST_NEW]);
}

#[test]
fn a_users_certificate_that_is_unusable_is_not_taken_and_none_is_issued_in_its_place() {
    let mut observed = healthy();
    observed.secrets.user_certificate = user_certificate();
    assert_eq!(planned(&three(), &observed), [Step::Renew { stage: RenewalStage::TrustNew, version: VERSION.into() }]);
    observed.secrets.user_certificate = Some(Err("expired".into()));
    observed.now += HALF_A_YEAR;
    assert!(steps(&three(), &observed).is_empty());
    observed.secrets.keyring = StoredKeyring::Missing;
    assert!(steps(&three(), &observed).is_empty());
}

#[test]
fn pods_are_never_given_anothers_keyring() {
    let mut observed = healthy();
    observed.secrets.keyring = StoredKeyring::Foreign;
    assert!(matches!(blocker(&three(), &observed), Some(Blocker::NameTaken(key)) if key.name == "demo-peer-tls"));
}

#[test]
fn no_pod_is_restarted_while_its_successor_could_not_mount_a_secret() {
    let mut observed = healthy();
    observed.outdate(2);
    assert_eq!(steps(&three(), &observed), ["restart demo-1"]);
    observed.secrets.unmountable.push("absent".into());
    assert!(steps(&three(), &observed).is_empty());
}

#[test]
fn a_template_that_could_not_be_mounted_is_not_written() {
    let secure = cluster(json!({"clients": {"tls": {"secretName": "misspelt"}}}));
    let mut observed = healthy();
    let for_voters = "Service demo-0, Service demo-1, Service demo-2";
    let for_pods = "ConfigMap demo-config, StatefulSet demo, StatefulSet demo-observer";
    let for_clients = "Service demo-client, Service demo-observer";
    assert_eq!(steps(&secure, &observed), [format!("apply {for_voters}, {for_pods}, {for_clients}")]);
    observed.secrets.unmountable.push("absent".into());
    assert_eq!(steps(&secure, &observed), [format!("apply {for_voters}, {for_clients}")]);
    assert!(steps(&cluster(json!({"replicas": 2})), &observed).is_empty());
}

#[test]
fn a_roll_waits_until_the_keyring_is_intact_and_loaded() {
    let mut observed = healthy();
    observed.outdate(2);
    observed.secrets.keyring = StoredKeyring::Damaged("torn".into());
    assert!(steps(&three(), &observed).is_empty());
    observed.secrets.keyring = StoredKeyring::Missing;
    assert_eq!(steps(&three(), &observed), ["store a peer certificate"]);
    let keyring = Keyring::settled(credentials()).into();
    observed.secrets.keyring = StoredKeyring::Present { keyring, version: VERSION.into() };
    for myid in 1..=3 {
        assert!(steps(&three(), &observed).is_empty());
        observed.load_keyring(myid);
    }
    assert_eq!(steps(&three(), &observed), ["restart demo-1"]);
}

#[test]
fn a_wrong_ca_crt_is_written_again_but_only_from_an_intact_keyring() {
    let mut observed = healthy();
    let stranger = credentials().authorities;
    observed.outdate(2);
    let keyring = observed.secrets.keyring().unwrap().clone();
    let stored = |key: &str, value: &str| {
        let mut secret = peer_secret::build(&three(), &keyring);
        secret.data.as_mut().unwrap().insert(key.into(), ByteString(value.into()));
        stored_keyring(&secret, |credentials| credentials.check_integrity(NOW))
    };
    for wrong in ["", &stranger] {
        observed.secrets.keyring = stored("ca.crt", wrong);
        assert_eq!(steps(&three(), &observed), ["write the peers' ca.crt again"]);
        assert_eq!(observed.secrets.keyring().unwrap().trusted(), keyring.trusted());
    }
    for key in ["issuer.crt", "tls.crt", "tls.key"] {
        assert!(matches!(stored(key, &stranger), StoredKeyring::Damaged(_)), "{key}");
    }
    let expired = stored_keyring(&peer_secret::build(&three(), &keyring), |credentials| {
        credentials.check_integrity(NOW + 3 * HALF_A_YEAR)
    });
    assert!(matches!(expired, StoredKeyring::Present { .. }));
}
