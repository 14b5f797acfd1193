"""Dassie's definitions in a real RabbitMQ."""

import pytest
from api.admin import PASSWORDS, SAMPLES, sample, sections

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


def test_rabbitmq_loads_our_export_of_both_samples_and_the_users_log_in(
    rabbitmq, cli, cli_for, tmp_path
):
    theirs, exported = cli_for(rabbitmq), tmp_path / "exported.json"
    cli("definitions", "import", SAMPLES / "definitions.json")
    cli("definitions", "export", exported)
    theirs("definitions", "import", exported)
    assert sections(theirs.json("definitions", "export")) == sections(sample("definitions.json"))
    for user in PASSWORDS.keys() - {"shop-app"}:  # who has no tag
        theirs("vhosts", "--user", user, "--password", PASSWORDS[user])

    only = ["--vhost", "copy", "--vhost-only"]
    for each in (cli, theirs):
        each("vhosts", "add", "copy")
    cli("definitions", "import", SAMPLES / "definitions-shop.json", *only)
    cli("definitions", "export", exported, *only)
    theirs("definitions", "import", exported, *only)
    arrived = theirs.json("definitions", "export", *only)
    assert sections(arrived) == sections(sample("definitions-shop.json"))


def test_a_user_with_an_argon2id_hash_arrives_and_needs_a_new_password(rabbitmq, cli, cli_for):
    theirs, login = cli_for(rabbitmq), ["--user", "ann", "--password", "secret"]
    cli("users", "add", "ann", "management", stdin=b"secret")
    theirs("definitions", "import", "-", stdin=cli("definitions", "export").encode())
    theirs.error("vhosts", *login)
    theirs("users", "set-password", "ann", stdin=b"secret")
    theirs("vhosts", *login)
