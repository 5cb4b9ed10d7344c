"""The keys, certificates and stores that Java reads, and what the server says of those that cannot work."""

import random
import ssl
from pathlib import Path

import pytest

from support.commands import run
from support.servers import pki
from support.servers.ensemble import HOST, PORTS, java
from support.servers.pki import PASSWORD, is_answered
from support.waiting import eventually

TLS12 = ssl.TLSVersion.TLSv1_2
TLS13 = ssl.TLSVersion.TLSv1_3
PSS = ["-sigopt", "rsa_padding_mode:pss", "-sigopt"]
LEGACY = ["-provider", "legacy", "-provider", "default"]


@pytest.fixture
def authority(tmp_path):
    return pki.self_signed(tmp_path, "authority")


def configured(make, key_store, trust_store, password=PASSWORD, **more):
    """A server that is not yet started, and its TLS port."""
    port = next(PORTS)
    stores = {"ssl.keyStore.location": key_store, "ssl.trustStore.location": trust_store}
    passwords = {"ssl.keyStore.password": password, "ssl.trustStore.password": password}
    return make("zabra", secureClientPort=port, secureClientPortAddress=HOST, **stores | passwords | more), port


def serving(make, *stores, **more):
    ensemble, port = configured(make, *stores, **more)
    (server := ensemble[1]).start()
    eventually(lambda: server.process.poll() is not None or server.mode())
    assert server.process.poll() is None
    return server, port


def refusal(make, *stores, **more):
    (server := configured(make, *stores, **more)[0][1]).start()
    assert server.process.wait(60) == 1
    return server.log.read_text()


def joined(path, *files):
    path.write_text("".join(file.read_text() for file in files))
    return path


def between_servers(key_store, trust_store):
    stores = {"keyStore": key_store, "trustStore": trust_store}
    locations = {f"ssl.quorum.{name}.location": path for name, path in stores.items()}
    return {"sslQuorum": "true", **locations, **{f"ssl.quorum.{name}.password": PASSWORD for name in stores}}


@pytest.mark.parametrize(
    ("authoritys_key", "options", "versions"),
    [
        ("P-521", {"key": "P-521"}, [TLS12, TLS13]),
        ("P-521", {"key": "ed25519", "signing": ["-sha512"]}, [TLS12, TLS13]),
        ("P-521", {"hosts": None, "signing": ["-sha384"]}, [TLS13]),
        ("P-256", {"key": "P-384", "signing": ["-sha512"]}, [TLS12, TLS13]),
        ("P-384", {"is_authority": True, "signing": ["-sha512"]}, [TLS13]),
        ("rsa-pss", {"key": "rsa-pss", "signing": [*PSS, "rsa_pss_saltlen:digest"]}, [TLS13]),
    ],
)
def test_every_safe_kind_of_key_works_for_server_client_and_authority(
    make, tmp_path, authoritys_key, options, versions
):
    authority = pki.self_signed(tmp_path, "authority", authoritys_key)
    holder = pki.issue(authority, "holder", **options)
    (tmp_path / "other").mkdir()
    forged = pki.issue(pki.self_signed(tmp_path / "other", "authority", authoritys_key), "holder", **options)
    _, port = serving(make, holder.store("pem"), authority.certificate)
    for version in versions:
        assert is_answered(port, holder, b"ruok", version) and not is_answered(port, forged, b"ruok", version)


@pytest.mark.parametrize("curve", ["P-256", "P-384"])
def test_a_key_needs_no_public_point_and_a_chain_no_order(make, authority, tmp_path, curve):
    intermediate = pki.issue(authority, "intermediate", is_authority=True)
    own = pki.issue(intermediate, "own", key=curve)
    run("openssl", "ec", "-in", own.key, "-no_public", "-out", bare := tmp_path / "bare.key")
    store = joined(tmp_path / "store.pem", authority.certificate, intermediate.certificate, bare, own.certificate)
    _, port = serving(make, store, authority.certificate, **{"ssl.clientAuth": "none"})
    shown = ssl.get_server_certificate((HOST, port), ca_certs=str(authority.certificate), timeout=30)
    assert shown == own.certificate.read_text()


@pytest.mark.parametrize(
    "cipher",
    [
        *(f"-v1 PBE-{name}" for name in ["SHA1-3DES", "SHA1-2DES", "SHA1-RC2-40", "SHA1-RC2-128", "MD5-DES"]),
        *(f"-v1 PBE-SHA1-RC4-{bits}" for bits in [40, 128]),
        "-v2 des3 -v2prf hmacWithSHA1",
        "-v2 aes128 -v2prf hmacWithSHA512",
    ],
)
def test_a_pem_key_may_have_any_of_javas_encryptions(make, authority, tmp_path, cipher):
    own = pki.issue(authority, "own")
    files = ["-in", own.key, "-out", key := tmp_path / "encrypted.key"]
    run("openssl", "pkcs8", "-topk8", *LEGACY, *cipher.split(), *files, "-passout", f"pass:{PASSWORD}")
    store = joined(tmp_path / "store.pem", key, own.certificate)
    assert is_answered(serving(make, store, authority.certificate)[1], own, b"ruok")
    assert "another password" in refusal(make, store, authority.certificate, "wrong")


@pytest.mark.parametrize(
    ("options", "password"),
    [
        ("-legacy", "pässwort€"),
        ("-legacy", ""),
        ("-legacy -keypbe PBE-SHA1-RC4-128 -certpbe PBE-SHA1-RC2-128 -macalg sha512", PASSWORD),
        ("-keypbe NONE -certpbe NONE -nomac", ""),
        # A script that reads a file with Windows's line ends takes the carriage return for part of the password.
        ("-nomaciter", "secret\r"),
    ],
)
def test_a_pkcs12_store_may_have_any_cipher_password_and_name(make, authority, tmp_path, options, password):
    own = pki.issue(authority, "own")
    files = ["-in", own.certificate, "-inkey", own.key, "-certfile", authority.certificate]
    store = tmp_path / "store.jks"
    run("openssl", "pkcs12", "-export", *options.split(), *files, "-out", store, "-passout", f"pass:{password}")
    (password_file := tmp_path / "password").write_bytes(f"{password}\n".encode())
    paths = {f"ssl.{name}.passwordPath": password_file for name in ("keyStore", "trustStore")}
    _, port = serving(make, store, store, **paths)
    # Such a trust store trusts the key's own certificate, and not the authority above that.
    assert is_answered(port, own, b"ruok") and not is_answered(port, pki.issue(authority, "other"), b"ruok")


def test_what_is_unsafe_or_unsupported_is_refused_by_name(make, tmp_path):
    authority = pki.self_signed(tmp_path, "authority", "rsa:2048")
    for key, cause in [("rsa:1024", "must have 2048"), ("ed448", "Ed448"), ("secp256k1", "another curve")]:
        assert cause in refusal(make, pki.issue(authority, "own", key=key).store("pem"), authority.certificate)
    own = pki.issue(authority, "own").store("pem")
    for options, cause in [
        ({"signing": ["-sha1"]}, "SHA-1"),
        ({"key": "rsa:1024"}, "fewer than 2048 bits"),
        ({"signing": [*PSS, "rsa_pss_saltlen:max"]}, "salt"),
    ]:
        server, port = serving(make, own, authority.certificate)
        assert not is_answered(port, pki.issue(authority, "client", **options), b"ruok")
        server.await_message(cause)
    endless = {"ssl.keyStore.type": "JKS"}
    assert "larger than 4 MiB" in refusal(make, "/dev/zero", authority.certificate, **endless)


def test_a_certificate_that_cannot_work_is_named_at_the_start(make, authority, tmp_path):
    for own, cause in [
        (pki.issue(authority, "expired", days=-1), "it has expired (valid from"),
        (pki.issue(authority, "one-sided", usages="serverAuth"), "lacks clientAuth"),
        (pki.issue(pki.self_signed(tmp_path, "other"), "foreign"), "no chain to an authority"),
        (pki.issue(authority, "misnamed", "DNS:elsewhere"), f"not this server's host {HOST}"),
    ]:
        (server := make("zabra", "zabra", **between_servers(own.store("pem"), authority.certificate))[1]).start()
        server.await_message(cause)
        line = next(line for line in server.log.read_text().splitlines() if cause in line)
        assert f"ssl.quorum.keyStore.location: {own.store('pem')}" in line and "cannot work" in line

    good = make("zabra", "zabra", **between_servers(pki.issue(authority, "good").store("pem"), authority.certificate))
    assert "the certificate" not in good.start().log.read_text()


def test_a_server_starts_on_an_expired_certificate_and_takes_its_renewal(make, authority):
    store = pki.issue(authority, "own", days=-1).store("pem")
    server, port = serving(make, store, authority.certificate, **{"ssl.clientAuth": "none"})
    server.await_message("it has expired")
    renewed = pki.issue(authority, "own")
    renewed.store("pem")
    eventually(lambda: ssl.get_server_certificate((HOST, port), timeout=30) == renewed.certificate.read_text())


def test_an_expired_certificate_works_if_it_is_itself_trusted(make, authority):
    own = pki.issue(authority, "own", days=-1)
    leader = make("zabra", "zabra", **between_servers(own.store("pem"), own.certificate)).start()
    leader.await_message("works only because it is itself in the trust store")


def keytool(store, *options, password=PASSWORD):
    """Runs keytool under a locale in which it reads its arguments as UTF-8."""
    return run("env", "LC_ALL=C.UTF-8", "keytool", *options, "-keystore", store, "-storepass", password)


def generate(store, alias, *options, password=PASSWORD):
    names = ["-alias", alias, "-dname", f"CN={alias}", "-ext", f"SAN=IP:{HOST}"]
    keytool(store, "-genkeypair", *names, *options, password=password)


@pytest.mark.slow
@pytest.mark.apache
@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("EC -groupname secp256r1", {"ssl.quorum.clientAuth": "none"}),
        ("EC -groupname secp521r1", {}),
        ("EC -groupname secp521r1", {"ssl.quorum.enabledProtocols": "TLSv1.2"}),
        ("Ed25519", {}),
        ("RSASSA-PSS", {}),
        ("RSA -startdate -100d", {}),
    ],
)
def test_apache_and_zabra_form_a_quorum_on_a_key_from_keytool(make, tmp_path, key, settings):
    java()
    generate(store := tmp_path / "store.jks", "zk", "-keyalg", *key.split())
    (certificate := tmp_path / "zk.crt").write_text(keytool(store, "-exportcert", "-rfc", "-alias", "zk"))
    keytool(trusted := tmp_path / "trusted.jks", "-importcert", "-noprompt", "-file", certificate)
    # One of the two dials the election port and leads, and the other dials the quorum port.
    ensemble = make("zabra", "apache", **between_servers(store, trusted), **settings)
    ensemble.start()
    ensemble.client(ensemble[1]).create("/written")


@pytest.mark.slow
@pytest.mark.apache
def test_of_several_keys_in_a_jks_store_the_one_that_works_is_shown(make, tmp_path):
    java()
    store = tmp_path / "store.p12"
    password = "pässwort€"
    for alias, options in [
        ("a-dsa", f"-keyalg DSA -keypass {password}"),
        ("b-locked", "-keyalg EC -keypass another-password"),
        ("c-expired", f"-keyalg EC -startdate -100d -keypass {password}"),
        ("d-good", f"-keyalg EC -keypass {password}"),
    ]:
        generate(store, alias, "-storetype", "JKS", *options.split(), password=password)
    (password_file := tmp_path / "password").write_text(f"{password}\n")
    settings = {f"ssl.{name}.passwordPath": password_file for name in ("keyStore", "trustStore")}
    server, port = serving(make, store, store, **settings, **{"ssl.clientAuth": "none"})
    expected = keytool(store, "-exportcert", "-rfc", "-alias", "d-good", password=password)
    assert ssl.get_server_certificate((HOST, port), timeout=30).split() == expected.split()
    server.await_message('"a-dsa": the key is DSA')
    server.await_message('"b-locked": the key has another password')


@pytest.mark.slow
def test_the_public_authorities_make_a_trust_store(make, authority, tmp_path):
    public = Path(ssl.get_default_verify_paths().cafile)
    own = pki.issue(authority, "own")
    _, port = serving(make, own.store("pem"), joined(tmp_path / "all.pem", public, authority.certificate))
    assert is_answered(port, own, b"ruok")


@pytest.mark.slow
def test_no_damage_to_a_store_aborts_the_server(make, authority, tmp_path):
    own = pki.issue(authority, "own")
    files = ["-in", own.certificate, "-inkey", own.key, "-out", store := tmp_path / "store.p12"]
    # Without a MAC, the damage reaches every part of the reader.
    run("openssl", "pkcs12", "-export", "-nomac", "-iter", "1", *files, "-passout", f"pass:{PASSWORD}")
    intact = store.read_bytes()
    server = configured(make, store, store)[0][1]
    dice = random.Random(0)
    for _ in range(100):
        place = dice.randrange(len(intact))
        store.write_bytes(intact[:place] + bytes([dice.choice([0, 0x7F, 0x80, 0x84, 0xFF])]) + intact[place + 1 :])
        server.start()
        eventually(lambda: server.process.poll() is not None or server.mode())
        assert server.process.poll() in (None, 1)
        server.stop()
