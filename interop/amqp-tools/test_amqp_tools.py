"""The command-line tools of rabbitmq-c, the C client."""

import pytest

from runner import scenarios, toolchains
from runner.programs import Program

WORK_QUEUE = """
amqp-declare-queue --url "$AMQP_URL" --durable --queue lines
printf 'one\\ntwo\\nthree\\n' | amqp-publish --url "$AMQP_URL" --persistent --line-buffered -r lines
amqp-consume --url "$AMQP_URL" --queue lines --count 2 --prefetch-count 1 cat
amqp-get --url "$AMQP_URL" --queue lines
"""

LARGE_BODY = """
amqp-declare-queue --url "$AMQP_URL" --durable --queue files
seq 500000 >sent
amqp-publish --url "$AMQP_URL" -r files <sent
amqp-consume --url "$AMQP_URL" --queue files --count 1 cat | cmp - sent
amqp-delete-queue --url "$AMQP_URL" --queue files
"""

# The subscriber does not say when it is bound, so the publisher repeats until it has heard.
TOPIC = """
amqp-consume --url "$AMQP_URL" --exchange amq.topic -r 'logs.*.error' --count 1 cat &
while kill -0 $! 2>/dev/null; do
  amqp-publish --url "$AMQP_URL" --exchange amq.topic -r logs.disk.info --body fine
  amqp-publish --url "$AMQP_URL" --exchange amq.topic -r logs.disk.error --body full
  sleep 0.05
done
wait $!
"""


@pytest.fixture(scope="module")
def shell():
    toolchains.require("amqp-tools")
    return Program(["bash", "-euo", "pipefail", "-c"])


def test_lines_pass_through_a_durable_queue_in_order(shell, broker):
    assert shell.run(broker, WORK_QUEUE) == ["lines", "one", "two", "three"]
    assert scenarios.depth(broker, "lines") == 0


def test_a_body_of_many_frames_arrives_unchanged(shell, broker):
    assert shell.run(broker, LARGE_BODY) == ["files", "0"]


def test_a_subscriber_hears_only_its_topic(shell, broker):
    assert shell.run(broker, TOPIC) == ["full"]
