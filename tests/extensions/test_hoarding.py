"""Consumers that take much and give nothing back."""

import pytest
from extensions.client import DEDUPLICATED, GROUPED, Client, keyed, numbers

from support.harness import eventually
from support.usage import MIB, memory_stays_within

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


def test_long_keys_and_groups_count_toward_the_budget_for_unacked_deliveries(start_dassie):
    client = Client(start_dassie("--memory-limit", "64MiB"))
    queue, texts = client.queue({**DEDUPLICATED, **GROUPED}), numbers(12_000)
    client.put_all(
        queue, texts, lambda text: {**keyed(text.ljust(1000)), "group": text.ljust(1000)}
    )
    consumer, taken = client.consumer(queue), -1
    consumer.deliveries(64)
    while taken < len(consumer.inbox):
        taken = len(consumer.inbox)
        consumer.conn.listen(2)
    assert client.ready(queue) > len(texts) // 3


def test_readers_that_do_not_read_are_not_all_sent_a_large_message(start_dassie):
    client = Client(start_dassie("--memory-limit", "256MiB"))
    stream = client.stream()
    readers = [client.consumer(stream, 10) for _ in range(40)]
    with memory_stays_within(client.dassie, 256 * MIB):
        client.put(stream, bytes(12 * MIB))
        eventually(lambda: client.dassie.queue_info(stream)["messages_unacknowledged"] > 0, True)
        client.quiet()
    for reader in readers[:-1]:
        reader.conn.abort()
    assert len(readers[-1].delivery().body) == 12 * MIB
