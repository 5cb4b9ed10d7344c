//! Renewing the peers' certificate, while each server loads the Secret in its own time.

use k8s_openapi::jiff::SignedDuration;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{healthy, steps, three};
use crate::fixtures::{NOW, VERSION, credentials};
use crate::observe::{Observed, Server, ServerState, StoredKeyring};
use crate::plan::{Blocker, Stage, Step, plan};
use crate::tls::Credentials;

const HALF_A_YEAR: SignedDuration = SignedDuration::from_hours(183 * 24);
const TRUST_NEW: &str = "have the servers trust a new peer certificate";

fn offer() -> Option<Result<Credentials, String>> {
    Some(Ok(Credentials { issued: None, ..credentials() }))
}

fn take_step(observed: &mut Observed) {
    if let [Step::Renew { stage, .. }] = plan(&three(), observed).unwrap()[..] {
        let keyring = stage.applied_to(&three(), observed).unwrap().into();
        observed.secrets.keyring = StoredKeyring::Present { keyring, version: VERSION.into() };
    }
}

#[test]
fn servers_always_trust_one_another_and_end_with_what_is_wanted() {
    for seed in 0..10 {
        let (mut rng, mut observed) = (SmallRng::seed_from_u64(seed), healthy());
        let first = observed.secrets.keyring().unwrap().current.fingerprint();
        observed.now += HALF_A_YEAR;
        for tick in 0..120 {
            match rng.random_range(0..20) {
                0 if tick < 40 => observed.secrets.offer = offer(),
                1 if tick < 40 => observed.secrets.offer = None,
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
        match &observed.secrets.offer {
            Some(offer) => assert!(keyring.current.is_same_as(offer.as_ref().unwrap())),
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
fn an_offer_that_is_unusable_is_not_taken_and_none_is_issued_in_its_place() {
    let mut observed = healthy();
    observed.secrets.offer = offer();
    assert_eq!(plan(&three(), &observed), Ok(vec![Step::Renew { stage: Stage::TrustNew, version: VERSION.into() }]));
    observed.secrets.offer = Some(Err("expired".into()));
    observed.now += HALF_A_YEAR;
    assert!(steps(&three(), &observed).is_empty());
    observed.secrets.keyring = StoredKeyring::Missing;
    assert!(steps(&three(), &observed).is_empty());
}

#[test]
fn pods_are_never_given_anothers_keyring() {
    let mut observed = healthy();
    observed.secrets.keyring = StoredKeyring::Foreign;
    assert!(matches!(plan(&three(), &observed), Err(Blocker::NameTaken(key)) if key.name == "demo-peer-tls"));
}

#[test]
fn no_pod_is_restarted_while_its_successor_could_not_mount_a_secret() {
    let mut observed = healthy();
    observed.outdate(2);
    assert_eq!(steps(&three(), &observed), ["restart demo-1"]);
    observed.secrets.unmountable.push("absent".into());
    assert!(steps(&three(), &observed).is_empty());
}
