//! Key exchange on P-521. In TLS 1.2 a server shows a certificate on that curve only to a caller that offers it here.

use p521::ecdh::EphemeralSecret;
use p521::elliptic_curve::Generate;
use p521::elliptic_curve::sec1::ToSec1Point;
use rustls::crypto::{ActiveKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::{Error, NamedGroup, PeerMisbehaved};

/// The first byte of a point that is not compressed. TLS allows no other form.
const UNCOMPRESSED: u8 = 4;

#[derive(Debug)]
pub(super) struct P521;

struct Exchange {
    secret: EphemeralSecret,
    public_point: Box<[u8]>,
}

impl SupportedKxGroup for P521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralSecret::try_generate().map_err(|_| Error::FailedToGetRandomBytes)?;
        let public_point = secret.public_key().to_sec1_point(false).to_bytes();
        Ok(Box::new(Exchange { secret, public_point }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, others_point: &[u8]) -> Result<SharedSecret, Error> {
        match p521::PublicKey::from_sec1_bytes(others_point) {
            Ok(point) if others_point.starts_with(&[UNCOMPRESSED]) => {
                Ok(self.secret.diffie_hellman(&point).raw_secret_bytes().as_slice().into())
            }
            _ => Err(PeerMisbehaved::InvalidKeyShare.into()),
        }
    }

    fn pub_key(&self) -> &[u8] {
        &self.public_point
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
