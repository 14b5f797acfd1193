"""What /metrics says after known traffic. interop/prometheus checks the format."""

import json
import re
import time
from pathlib import Path

import pytest

from support.harness import eventually

MANUAL = Path(__file__).parents[2] / "docs" / "monitoring.md"
LISTED_QUEUES = 1000


class Scrape:
    def __init__(self, dassie):
        reply = dassie.http("GET", "/metrics")
        assert reply.status == 200, reply
        self.text = reply.body.decode()
        self.series = []
        for name, labels, value in re.findall(r"^(\w+)(\{.*\})? (\S+)$", self.text, re.MULTILINE):
            pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
            labels = {key: json.loads(text, strict=False) for key, text in pairs}
            self.series.append((name, labels, float(value)))

    def all(self, name, **wanted):
        return [
            (labels, value)
            for found, labels, value in self.series
            if found == name and wanted.items() <= labels.items()
        ]

    def __call__(self, name, **labels):
        [(_, value)] = self.all(name, **labels)
        return value

    def by(self, label, name, **wanted):
        return {labels[label]: value for labels, value in self.all(name, **wanted)}


def test_each_way_in_and_out_has_its_counter(dassie):
    ch = dassie.channel(confirm=True)
    queue = ch.queue()
    ch.fill(queue, "abcdefgh")
    ch.publish("nowhere")
    ch.publish("nowhere")
    ch.confirms(10)
    ch.publish("nowhere", mandatory=True)
    ch.expect("basic.return")
    ch.confirms(1, first=11)
    ch.reject(ch.get(queue).tag, requeue=True)
    ch.ack(ch.fetch(queue).tag)
    ch.get(queue, no_ack=True)
    ch.qos(4)
    ch.consume(queue)
    ch.deliveries(4)
    ch.consume(queue, no_ack=True)
    ch.deliveries(2)
    assert ch.get(queue) is None

    scrape = Scrape(dassie)
    expected = {
        "received": 11,
        "received_confirm": 11,
        "confirmed": 11,
        "routed": 8,
        "unroutable_dropped": 2,
        "unroutable_returned": 1,
        "delivered": 9,
        "delivered_get_manual_ack": 2,
        "delivered_get_auto_ack": 1,
        "delivered_consume_manual_ack": 4,
        "delivered_consume_auto_ack": 2,
        "redelivered": 1,
        "acknowledged": 1,
    }
    assert {name: scrape(f"rabbitmq_global_messages_{name}_total") for name in expected} == expected
    assert scrape("rabbitmq_global_messages_get_empty_total") >= 1
    assert scrape("rabbitmq_queue_messages_unacked") == 4
    assert scrape("dassie_queue_messages_published_total", queue=queue) == 8
    assert scrape("dassie_queue_messages_delivered_total", queue=queue) == 9
    assert scrape("dassie_queue_consumers", queue=queue) == 2


def test_gauges_fall_when_clients_leave_and_counters_do_not(dassie):
    gauges = ["connections", "channels", "queues", "global_consumers", "global_publishers"]
    ch = dassie.channel()
    ch.conn.channel()
    queue = ch.queue(exclusive=True)
    ch.publish("nowhere")
    ch.consume(queue)
    scrape = Scrape(dassie)
    assert [scrape(f"rabbitmq_{name}") for name in gauges] == [1, 2, 1, 1, 1]

    ch.conn.abort()
    eventually(lambda: Scrape(dassie)("rabbitmq_queues"), 0)
    scrape = Scrape(dassie)
    assert [scrape(f"rabbitmq_{name}") for name in gauges] == [0, 0, 0, 0, 0]
    counters = ["connections_closed", "channels_closed", "queues_created", "queues_deleted"]
    assert [scrape(f"rabbitmq_{name}_total") for name in counters] == [1, 2, 1, 1]


def test_size_buckets_are_cumulative_and_include_their_bound(dassie):
    ch = dassie.channel()
    ch.fill("nowhere", ["x" * size for size in (0, 100, 101, 20_000)])
    ch.sync()
    scrape = Scrape(dassie)
    buckets = scrape.by("le", "rabbitmq_message_size_bytes_bucket")
    assert [buckets[bound] for bound in ("100", "1000", "10000", "100000", "+Inf")] == [
        2,
        3,
        3,
        4,
        4,
    ]
    assert scrape("rabbitmq_message_size_bytes_sum") == 20_201


def test_dead_letters_are_counted_by_reason_and_queue(dassie):
    ch = dassie.channel()
    rejecting, _ = ch.dead_lettering_queue()
    ch.publish(rejecting)
    ch.reject(ch.fetch(rejecting).tag)
    ch.fill(ch.queue({"x-message-ttl": 1}), "ab")
    full = ch.queue({"x-max-length": 1})
    ch.fill(full, "abcd")
    poisoned = ch.queue({"x-delivery-limit": 0})
    ch.publish(poisoned)
    ch.reject(ch.fetch(poisoned).tag, requeue=True)

    expected = {"rejected": 1, "expired": 2, "maxlen": 3, "delivery_limit": 1}
    eventually(lambda: Scrape(dassie).by("reason", "dassie_dead_letters_total"), expected)
    scrape = Scrape(dassie)
    assert scrape("dassie_queue_dead_letters_total", queue=full, reason="maxlen") == 3
    assert scrape("dassie_queue_dead_letters_total", queue=full, reason="rejected") == 0
    assert scrape("dassie_dead_letters_dropped_total") == 5
    assert (scrape("dassie_parked_total"), scrape("dassie_parked_messages")) == (1, 1)

    ch.call("queue.purge", queue="dassie.parked")
    scrape = Scrape(dassie)
    assert (scrape("dassie_parked_total"), scrape("dassie_parked_messages")) == (1, 0)


def test_retries_and_duplicates_are_counted(dassie):
    ch = dassie.channel()
    queue = ch.queue({"x-delayed-retry-min": 600_000, "x-message-deduplication": True})
    ch.fill(queue, "abc", headers={"x-deduplication-header": "same"})
    ch.nack(ch.fetch(queue).tag, requeue=True)
    eventually(lambda: Scrape(dassie)("dassie_retries_total"), 1)
    scrape = Scrape(dassie)
    assert scrape("dassie_delayed_messages") == scrape("dassie_queue_messages_delayed") == 1
    assert scrape("dassie_duplicates_dropped_total") == 2
    assert scrape("dassie_queue_duplicates_dropped_total", queue=queue) == 2


def test_the_oldest_message_ages_until_it_is_acked(dassie):
    ch = dassie.channel()
    queue = ch.queue()
    began = time.time()
    ch.publish(queue)
    delivery = ch.fetch(queue)
    eventually(lambda: Scrape(dassie)("dassie_oldest_message_age_seconds") > 0.2, True)
    age = Scrape(dassie)("dassie_queue_oldest_message_age_seconds", queue=queue)
    assert 0.2 < age < time.time() - began + 0.01
    ch.ack(delivery.tag)
    eventually(lambda: Scrape(dassie)("dassie_queue_oldest_message_age_seconds"), 0)


def test_a_backlog_that_nobody_touches_keeps_its_age_across_a_restart(dassie):
    ch = dassie.channel(confirm=True)
    ch.publish(ch.queue(durable=True), delivery_mode=2)
    ch.confirms(1)
    confirmed = time.time()
    dassie.restart()
    at_least = time.time() - confirmed
    eventually(lambda: len(Scrape(dassie).all("dassie_queue_oldest_message_age_seconds")), 1)
    assert Scrape(dassie)("dassie_queue_oldest_message_age_seconds") >= at_least - 0.01


def test_a_stream_shows_the_lag_of_each_stored_offset_and_no_age(dassie):
    ch = dassie.channel()
    stream = ch.stream()
    ch.fill(stream, "abcde")
    ch.qos(5)
    tracked = {"x-stream-offset": "first", "x-stream-automatic-offset-tracking": True}
    ch.consume(stream, tracked, consumer_tag="audit")
    ch.ack(ch.deliveries(5)[1].tag, multiple=True)
    eventually(
        lambda: Scrape(dassie).by("consumer_tag", "dassie_stream_lag_messages"), {"audit": 3}
    )
    assert Scrape(dassie).all("dassie_queue_oldest_message_age_seconds") == []


def test_a_frozen_disk_shows_and_does_not_hold_up_the_scrape(syncs, start_dassie):
    dassie = start_dassie(env=syncs.env)
    ch = dassie.channel(confirm=True)
    queue = ch.queue(durable=True)
    before = Scrape(dassie)("dassie_sync_duration_seconds_sum")
    with syncs.frozen():
        ch.publish(queue, delivery_mode=2)
        eventually(lambda: Scrape(dassie)("dassie_sync_pending_seconds") > 0.3, True)
    ch.confirms(1)
    eventually(lambda: Scrape(dassie)("dassie_sync_duration_seconds_sum") > before + 0.3, True)


@pytest.mark.parametrize(("limit", "alarm"), [(1 << 20, 0), (1 << 60, 1)])
def test_the_disk_alarm_follows_the_limit(start_dassie, limit, alarm):
    scrape = Scrape(start_dassie("--disk-free-limit", str(limit), "--memory-limit", "128MiB"))
    assert scrape("rabbitmq_alarms_free_disk_space_watermark") == alarm
    assert scrape("rabbitmq_disk_space_available_limit_bytes") == limit
    assert scrape("rabbitmq_resident_memory_limit_bytes") == 128 << 20


def test_with_too_many_queues_the_sums_cover_all_and_the_backlogs_are_listed(dassie):
    ch = dassie.channel()
    names = [f"q{number}" for number in range(LISTED_QUEUES + 700)]
    for name in names:
        ch.send("queue.declare", queue=name, nowait=True)
    for name in names[-3:]:
        ch.publish(name)
    ch.sync()
    listed = Scrape(dassie).by("queue", "dassie_queue_messages_ready")
    assert len(listed) == LISTED_QUEUES
    assert [listed[name] for name in names[-3:]] == [1, 1, 1]
    assert Scrape(dassie).by("queue", "dassie_queue_messages_ready") == listed

    for name in names:
        ch.publish(name)
    ch.sync()
    scrape = Scrape(dassie)
    assert scrape("rabbitmq_queue_messages_ready") == len(names) + 3
    assert scrape("dassie_unlisted_queues") == 700


def test_the_management_port_shows_metrics_only_to_a_monitor(dassie):
    assert dassie.http("GET", "/metrics", auth=None).status == 401
    assert dassie.http("GET", "/metrics", auth=("guest", "wrong")).status == 401
    for tag, status in (("policymaker", 401), ("monitoring", 200)):
        dassie.http("PUT", f"/api/users/{tag}", {"password": "secret", "tags": tag})
        assert dassie.http("GET", "/metrics", auth=(tag, "secret")).status == status


def test_the_manual_names_every_metric(dassie):
    dassie.channel().queue()
    served = set(re.findall(r"^# TYPE (\w+)", Scrape(dassie).text, re.MULTILINE))
    described = set()
    for before, choices, after in re.findall(r"`(\w+)(?:\{([\w,]+)\})?(\w*)`", MANUAL.read_text()):
        described |= {before + choice + after for choice in choices.split(",")}
    assert len(served) > 60
    assert served - described == set()
