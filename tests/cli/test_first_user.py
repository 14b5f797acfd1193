"""Who can log in to a new broker, and from where."""

import pytest

from support import wire
from support.process import StartFailed


def from_afar(broker, **login):
    conn = broker.connect(handshake=False)
    conn.write(b"PROXY TCP4 203.0.113.9 203.0.113.1 4321 5672\r\n")
    return conn.handshake(**login)


def test_the_default_password_counts_only_for_a_new_directory(start_dassie):
    broker = start_dassie("--default-pass", "first")
    broker.flags = ["--default-pass", "second"]
    broker.restart().connect(password="first")
    with pytest.raises(wire.ConnectionClosed, match="Login was refused"):
        broker.connect(password="second")
    assert "default-pass are not applied" in broker.log()


@pytest.mark.parametrize("setting", ["default-user", "default-pass", "default-vhost"])
def test_an_empty_default_is_refused(start_dassie, setting):
    with pytest.raises(StartFailed, match=f"{setting} must have 1 to 255 bytes"):
        start_dassie(f"--{setting}=")


def test_loopback_users_names_who_is_kept_to_this_machine(start_dassie):
    proxied = ("--proxy-from", "127.0.0.1")
    from_afar(start_dassie(*proxied, env={"DASSIE_LOOPBACK_USERS": ""}))
    from_afar(start_dassie(*proxied, "--default-user", "admin"), user="admin")
    kept = start_dassie(*proxied, "--default-user", "admin", "--loopback-users", "guest, admin")
    with pytest.raises(wire.ConnectionClosed, match="Login was refused"):
        from_afar(kept, user="admin")


def test_anonymous_is_guest_and_no_more(start_dassie):
    start_dassie().connect(mechanism="ANONYMOUS", user="nobody").channel().sync()
    with pytest.raises(wire.ConnectionClosed, match="Login was refused"):
        start_dassie("--default-pass", "changed").connect(mechanism="ANONYMOUS")
