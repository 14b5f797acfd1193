"""`dassie bench`. Its counts are checked here, and never its speed."""

import json
import os
import signal

import pytest

from support.harness import eventually


@pytest.mark.parametrize(
    ("load", "copies"),
    [
        ("", 1),
        ("--transient --window 50", 1),
        ("--queues 3 --publishers 5 --window 1 --queue-type quorum", 1),
        ("--queues 3 --fanout --transient", 3),
        ("--size 1MiB --window 4", 1),
    ],
)
def test_every_message_is_counted_and_timed_and_no_queue_is_left(cli, dassie, load, copies):
    report = cli.json("bench", dassie.url, "--duration", "300ms", *load.split())
    assert report["consumed"] == report["published"] * copies > 0
    assert sum(bucket["messages"] for bucket in report["histogram"]) == report["consumed"]
    assert report["per_second"] == pytest.approx(report["consumed"] / report["seconds"], abs=1)
    assert 0 < report["latency_us"]["p50"] <= report["latency_us"]["max"]
    assert cli.json("queues") == []


def test_a_rate_is_never_exceeded(cli, dassie):
    report = cli.json("bench", dassie.url, "--duration", "1s", "--rate", 50)
    assert 0 < report["published"] <= 50


def test_the_idle_end_of_a_paced_run_counts(cli, dassie):
    report = cli.json("bench", dassie.url, "--duration", "900ms", "--rate", 1)
    assert report["seconds"] >= 0.9 and report["per_second"] <= 2


def test_a_queue_without_a_publisher_is_refused(cli, dassie):
    assert "--publishers" in cli.error("bench", dassie.url, "--queues", 3, "--publishers", 2)


def test_a_terminal_shows_progress_and_a_histogram(cli, dassie):
    status, shown = cli.on_terminal("bench", dassie.url, "--duration", "2s", "--rate", 100)
    assert status == 0 and "on the way" in shown and "p99" in shown and "% #" in shown


def test_an_interrupted_run_reports_what_it_measured(cli, dassie):
    with cli.start("bench", dassie.url, "--duration", "1h", "--rate", 100, "--json") as process:
        eventually(
            lambda: any(q.get("message_stats", {}).get("ack") for q in cli.json("queues")), True
        )
        process.send_signal(signal.SIGINT)
        assert json.loads(process.communicate()[0])["consumed"] > 0
    assert cli.json("queues") == []


def test_a_second_interrupt_ends_a_run_whose_broker_is_frozen(cli, dassie):
    with cli.start("bench", dassie.url, "--duration", "1h", "--rate", 100) as process:
        eventually(lambda: any(q.get("consumers") for q in cli.json("queues")), True)
        os.kill(dassie.pid, signal.SIGSTOP)
        try:
            eventually(lambda: process.send_signal(signal.SIGINT) or process.poll(), 1)
        finally:
            os.kill(dassie.pid, signal.SIGCONT)


def test_a_refused_message_fails_the_run(cli, dassie):
    cli("policies", "set", "none", ".*", "max-length-bytes=1", "overflow=reject-publish")
    assert "refused a message" in cli.error("bench", dassie.url)
    assert cli.json("queues") == []
