"""One process at a time has a data directory."""

import pytest

from support.process import StartFailed, run_dassie
from support.traffic import store


@pytest.fixture
def ch(dassie):
    """A channel to the first process, which must be unharmed after the test."""
    channel = dassie.channel()
    store(channel.conn, channel.queue(name="work", durable=True), "a")
    yield channel
    store(channel.conn, "work", "b")
    dassie.restart().channel().holds("work", "ab")


def test_a_second_broker_is_refused(dassie, start_dassie, ch):
    with pytest.raises(StartFailed) as refused:
        start_dassie(data_dir=dassie.data_dir)
    assert refused.value.status > 0
    assert str(dassie.data_dir) in refused.value.log and "in use" in refused.value.log


def test_a_check_of_a_running_broker_is_refused(dassie, ch):
    check = run_dassie("check", "--data-dir", dassie.data_dir)
    assert check.returncode > 0 and "in use" in check.stdout
