from pathlib import Path

import pytest

from runner import scenarios, toolchains
from runner.programs import Program

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def client():
    return Program([*toolchains.python(HERE / "requirements.txt"), str(HERE / "client.py")])


def test_confirmed_jobs_survive_a_kill_and_are_settled(client, broker):
    scenarios.main_job(client, broker)


def test_a_call_is_answered_through_direct_reply_to(client, broker):
    scenarios.rpc(client, broker)


def test_an_unroutable_message_and_a_full_queue_each_raise(client, broker):
    assert client.run(broker, "refusals") == ["returned 312 NO_ROUTE", "nacked"]
