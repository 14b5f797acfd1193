"""The certificate and key files, at start-up and on SIGHUP."""

import os
import signal
import ssl

import pytest

from support.harness import eventually
from support.process import StartFailed
from tls import authority
from tls.authority import openssl

SAVED_AS = {
    "with a byte order mark": lambda text: b"\xef\xbb\xbf" + text,
    "with CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "without a last newline": lambda text: text.rstrip(),
    "indented, with blank lines": lambda text: b"\t" + text.replace(b"\n", b" \n\n\t"),
    "with Latin-1 notes": lambda text: b"Bag Attributes\n  friendlyName: Z\xfcrich\n" + text,
    "on one line": lambda text: text.replace(b"\n", b" "),
}


def hang_up(broker, expected):
    before = broker.log().count(expected)
    os.kill(broker.pid, signal.SIGHUP)
    eventually(lambda: broker.log().count(expected) > before, True)


@pytest.mark.parametrize("style", SAVED_AS)
def test_a_chain_joined_from_files_as_people_save_them_is_served_whole(site, style):
    save = SAVED_AS[style]
    intermediate = site.authority.issue("intermediate", "/CN=Intermediate", is_authority=True)
    leaf = intermediate.issue("leaf")
    site.cert.write_bytes(save(leaf.cert.read_bytes()) + save(intermediate.cert.read_bytes()))
    site.key.write_bytes(save(leaf.key.read_bytes()))
    site.start()
    assert site.served_certificate() == leaf.der


@pytest.mark.parametrize("key_type", [("rsa:2048",), authority.ELLIPTIC], ids=["RSA", "EC"])
def test_one_file_may_hold_the_certificate_and_a_key_in_the_older_encoding(site, key_type):
    identity = site.authority.issue("older", key_type=key_type)
    both = openssl("pkey", "-in", identity.key, "-traditional") + identity.cert.read_bytes()
    site.cert.write_bytes(both)
    site.key.write_bytes(both)
    site.start()
    assert site.served_certificate() == identity.der


def encrypted(site, *options):
    return openssl("pkey", "-in", site.key, "-aes128", "-passout", "pass:secret", *options)


@pytest.mark.parametrize(
    "file, content, cause",
    [
        ("cert", lambda site: site.identity.der, "not PEM"),
        ("cert", lambda site: site.key.read_bytes(), "holds no certificate"),
        ("cert", lambda site: site.cert.read_text().encode("utf-16"), "UTF-16"),
        ("key", lambda site: site.cert.read_bytes(), "holds no private key"),
        ("key", lambda site: site.key.read_bytes()[:100], "cut short"),
        ("key", lambda site: site.key.read_bytes().replace(b"\nM", b"\n?"), "damaged"),
        ("key", lambda site: site.authority.key.read_bytes(), "not the key of the first"),
        ("key", lambda site: openssl("genrsa", "1024"), "expected RSA of 2048"),
        ("key", encrypted, "encrypted"),
        ("key", lambda site: encrypted(site, "-traditional"), "encrypted"),
    ],
)
def test_a_bad_file_stops_start_up_with_its_name_and_the_cause(site, file, content, cause):
    path = getattr(site, file)
    path.write_bytes(content(site))
    with pytest.raises(StartFailed) as failed:
        site.start()
    (line,) = failed.value.log.splitlines()
    assert cause in line.split(f"cannot use tls-{file} {path}: ")[1]


def test_a_tls_listener_needs_a_certificate(start_dassie):
    with pytest.raises(StartFailed, match="tls-listen needs tls-cert"):
        start_dassie("--tls-listen", "127.0.0.1:0")


def test_requiring_client_certificates_needs_an_authority(site):
    with pytest.raises(StartFailed, match="tls-require-client-cert needs tls-client-ca"):
        site.start("--tls-require-client-cert")


def test_sighup_serves_the_new_certificate_and_keeps_open_connections(site):
    broker = site.start()
    earlier = site.wire().handshake()
    renewed = site.authority.issue("renewed")
    site.install(renewed)
    assert site.served_certificate() == site.identity.der

    hang_up(broker, "certificates reloaded")
    assert site.served_certificate() == renewed.der
    earlier.channel().call("basic.qos", prefetch_count=1)


def test_sighup_with_half_of_a_renewal_keeps_the_old_certificate(site):
    broker = site.start()
    renewed = site.authority.issue("renewed")
    site.cert.write_bytes(renewed.cert.read_bytes())
    hang_up(broker, f"keeping the old certificates: cannot use tls-key {site.key}: it is not the")
    assert site.served_certificate() == site.identity.der

    site.install(renewed)
    hang_up(broker, "certificates reloaded")
    assert site.served_certificate() == renewed.der


def test_sighup_withdraws_trust_in_a_client_authority(site, tmp_path):
    former = authority.create(tmp_path, "former", "/CN=Former root")
    client = site.context(former.issue("client"))
    broker = site.start("--tls-client-ca", former.cert)
    site.wire(client).handshake().close()

    former.cert.write_bytes(site.authority.cert.read_bytes())
    hang_up(broker, "certificates reloaded")
    with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
        site.wire(client).sock.recv(1)


def test_sighup_does_not_end_a_broker_without_tls(dassie):
    os.kill(dassie.pid, signal.SIGHUP)
    dassie.channel().sync()
    assert dassie.terminate() == 0
