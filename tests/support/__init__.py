"""What the black-box tests share: a raw AMQP client, its vocabulary, and the broker's process."""

import pytest

pytest.register_assert_rewrite("extensions.client", "support.harness", "support.wire")
