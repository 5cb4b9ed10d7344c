//! The `digest` scheme, whose identity is a user's name and a hash of `user:password`.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::Digest;
use zabra_tree::auth::DIGEST;
use zabra_wire::Identity;

/// `DigestAuthenticationProvider.digestAlg`. The ACLs hold its results, so all servers need the same one, for good.
#[derive(Clone, Copy, Debug)]
pub struct DigestHash {
    /// As Java spells it.
    pub name: &'static str,
    hash: fn(&[u8]) -> Vec<u8>,
}

impl Default for DigestHash {
    fn default() -> Self {
        Self::ALL[0]
    }
}

impl DigestHash {
    pub const ALL: [Self; 12] = [
        Self::of::<sha1::Sha1>("SHA-1"),
        Self::of::<sha2::Sha224>("SHA-224"),
        Self::of::<sha2::Sha256>("SHA-256"),
        Self::of::<sha2::Sha384>("SHA-384"),
        Self::of::<sha2::Sha512>("SHA-512"),
        Self::of::<sha2::Sha512_224>("SHA-512/224"),
        Self::of::<sha2::Sha512_256>("SHA-512/256"),
        Self::of::<sha3::Sha3_224>("SHA3-224"),
        Self::of::<sha3::Sha3_256>("SHA3-256"),
        Self::of::<sha3::Sha3_384>("SHA3-384"),
        Self::of::<sha3::Sha3_512>("SHA3-512"),
        Self::of::<md5::Md5>("MD5"),
    ];

    const fn of<D: Digest>(name: &'static str) -> Self {
        Self { name, hash: |bytes| D::digest(bytes).to_vec() }
    }

    /// Java takes these names in any case, and those that begin with `SHA-` also without the hyphen.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_uppercase();
        let name = if name == "SHA" { "SHA-1" } else { &name };
        Self::ALL.into_iter().find(|hash| hash.name == name || hash.name.replacen("SHA-", "SHA", 1) == name)
    }

    /// The credential is `user:password`.
    pub fn identity_of(self, credential: &[u8]) -> Identity {
        let text = String::from_utf8_lossy(credential);
        let user = text.split_once(':').map_or(&*text, |(user, _)| user);
        Identity::new(DIGEST, format!("{user}:{}", BASE64_STANDARD.encode((self.hash)(credential))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_the_user_and_a_hash_of_the_credential() {
        assert_eq!(DigestHash::default().identity_of(b"super:test").id, "super:D/InIHSb7yEEbrWz8b9l71RjZJU=");
        for (name, expected) in [
            ("sha", "D/InIHSb7yEEbrWz8b9l71RjZJU="),
            ("SHA256", "wjySwxg860UATFtciuZ1lpzrCHrPeov6SPu/ZD56uig="),
            ("sha3-256", "cRy/KPYuDpW/dtsepniTMpuiuupnWgdU9txltIfv3hA="),
        ] {
            assert_eq!(DigestHash::named(name).unwrap().identity_of(b"super:test").id, format!("super:{expected}"));
        }
        assert!(DigestHash::named("SHA-3").is_none());
    }
}
