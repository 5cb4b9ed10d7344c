//! Naming a certificate that cannot work, before any handshake has failed over it.
//!
//! Nothing that is found here stops a start. Each fault can be mended while the server runs, by replacing a file, and the
//! server's other ports may work meanwhile. A fault that is sure to keep the server out of its ensemble blocks a swap.

use rustls::SupportedCipherSuite;
use rustls::pki_types::UnixTime;
use zabra_config::{ClientAuth, Findings, TlsSettings};
use zabra_trust::{Certificate, Distrust, Identities, Identity, Usage, Verifier};

use super::Audience;

/// One group's stores, once they have been opened.
pub(super) struct Review<'a> {
    pub settings: &'a TlsSettings,
    pub identities: &'a Identities,
    pub verifier: &'a Verifier,
    pub suites: &'a [SupportedCipherSuite],
    pub findings: &'a mut Findings,
}

impl Review<'_> {
    pub fn run(mut self, audience: &Audience, now: UnixTime) {
        let Some(as_server) = self.identities.preferred(Usage::Server) else { return };
        self.check_suites(as_server);
        let Audience::Peers { own_host } = audience else { return self.check_for_clients(as_server, now) };
        self.check_for_peers(as_server, Usage::Server, now);
        if self.settings.client_auth != ClientAuth::None
            && let Some(as_client) = self.identities.preferred(Usage::Client)
        {
            self.check_for_peers(as_client, Usage::Client, now);
        }
        if let Some(host) = own_host
            && self.settings.verifies_hostnames
        {
            self.check_host(as_server, host);
        }
    }

    fn check_suites(&mut self, shown: &Identity) {
        let suits = |identity: &Identity| {
            self.suites.iter().any(|suite| suite.usable_for_signature_algorithm(identity.key().algorithm()))
        };
        if !self.identities.0.iter().any(suits) {
            let keys = format!("{} and {}", self.settings.protocols.key, self.settings.cipher_suites.key);
            self.block_swap(shown, &format!("cannot work: {keys} allow no suite for its kind of key"));
        }
    }

    /// Clients have trust stores of their own, so only what the chain says of itself can be checked.
    fn check_for_clients(&mut self, identity: &Identity, now: UnixTime) {
        const VERDICT: &str = "cannot work, except with a client that trusts this very certificate";
        let own = &identity.certificate;
        if let Err(cause) = own.check_dates(now) {
            self.warn(identity, &format!("{VERDICT}: {}", describe(cause, own)));
        }
        if !own.allows(Usage::Server) {
            self.warn(identity, &format!("{VERDICT}: {}", Distrust::WrongUsage(Usage::Server.name())));
        }
        for issuer in identity.chain()[1..].iter().flat_map(Certificate::parse) {
            if let Err(cause) = issuer.check_dates(now) {
                let cause = describe(cause, &issuer);
                self.warn(identity, &format!("may be refused because of its issuer {:?}: {cause}", issuer.subject));
            }
        }
    }

    /// The other servers are assumed to have the same trust store as this one.
    fn check_for_peers(&mut self, identity: &Identity, usage: Usage, now: UnixTime) {
        let Some(trust_store) = &self.settings.trust_store else { return };
        let own = &identity.certificate;
        let chain = identity.chain();
        match (self.verifier.verify(&chain[0], &chain[1..], now, usage), own.check_dates(now)) {
            (Ok(()), Ok(())) => {}
            (Ok(()), Err(cause)) => {
                let cause = describe(cause, own);
                self.warn(identity, &format!("works only because it is itself in the trust store: {cause}"));
            }
            (Err(cause), _) => {
                let store = trust_store.path.display();
                let verdict = format!("cannot work with servers that trust {store}: {}", describe(cause, own));
                // Where each server's trust store holds only the other servers' certificates, an unknown issuer is no fault.
                if cause == Distrust::UnknownIssuer {
                    self.warn(identity, &verdict)
                } else {
                    self.block_swap(identity, &verdict)
                }
            }
        }
    }

    fn check_host(&mut self, shown: &Identity, host: &str) {
        if !self.identities.0.iter().any(|identity| identity.certificate.is_valid_for(host)) {
            let names = &shown.certificate.hosts;
            let verdict = format!(
                "cannot work: it names {names:?}, and not this server's host {host}. \
                 ssl.quorum.hostnameVerification=false, on every server, turns that check off"
            );
            self.block_swap(shown, &verdict);
        }
    }

    fn warn(&mut self, identity: &Identity, verdict: &str) {
        self.findings.warn(self.message(identity, verdict));
    }

    fn block_swap(&mut self, identity: &Identity, verdict: &str) {
        self.findings.block_swap(self.message(identity, verdict));
    }

    fn message(&self, identity: &Identity, verdict: &str) -> String {
        let store = &self.settings.key_store;
        let subject = &identity.certificate.subject;
        format!("{}: {}: the certificate {subject:?} {verdict}", store.key, store.path.display())
    }
}

fn describe(cause: Distrust, certificate: &Certificate) -> String {
    match cause {
        Distrust::Expired | Distrust::NotValidYet => format!("{cause} (valid {})", certificate.dates()),
        _ => cause.to_string(),
    }
}
