"""Logging in with a client certificate."""

import pika
import pytest
from pika.credentials import ExternalCredentials

from support import wire

SUBJECT = "/C=CH/ST=Zürich/O=Example, Inc./OU=Payments/CN=billing"
AS_RFC_4514 = r"CN=billing,OU=Payments,O=Example\, Inc.,ST=Zürich,C=CH"


def start(site, user, *flags):
    return site.start("--tls-client-ca", site.authority.cert, "--default-user", user, *flags)


@pytest.mark.parametrize(
    "user, flags", [(AS_RFC_4514, ()), ("billing", ("--tls-login-from", "common-name"))]
)
def test_a_stock_client_logs_in_as_the_user_that_its_certificate_names(site, user, flags):
    start(site, user, *flags)
    identity = site.authority.issue("client", SUBJECT)
    with site.pika(identity, credentials=ExternalCredentials()) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("work")
        # The broker refuses a user_id that is not the connection's user.
        channel.basic_publish("", "work", b"signed", pika.BasicProperties(user_id=user))
        assert channel.basic_get("work")[2] == b"signed"


def test_a_certificate_for_no_known_user_is_refused_and_the_log_names_it(site):
    broker = start(site, "billing")
    conn = site.wire(site.context(site.authority.issue("client", "/O=Other/CN=billing")))
    with pytest.raises(wire.ConnectionClosed, match="Login was refused"):
        conn.handshake(mechanism="EXTERNAL", user="billing")
    assert 'login refused for user "CN=billing,O=Other"' in broker.log()


def test_without_a_certificate_external_is_neither_offered_nor_accepted(site):
    broker = start(site, "billing")
    for conn in (site.wire(), broker.connect(handshake=False)):
        assert "EXTERNAL" not in conn.greet().mechanisms
        with pytest.raises(wire.ConnectionClosed, match="EXTERNAL needs a client certificate"):
            conn.login("EXTERNAL", user="billing")
