"""Ports that stay free while a test's broker is down, though other tests run beside it."""

import random
import socket
from collections import deque

# Below those that the system hands out to clients and to listeners on port 0.
PORTS = range(26_000, 32_000)
MAX_CLAIMS = 200

claims: deque[socket.socket] = deque()


def claim_port() -> int:
    """An abstract socket's name is a lock among processes that ends with its holder."""
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0dassie-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
            continue
        claims.append(claim)
        if len(claims) > MAX_CLAIMS:
            claims.popleft().close()
        return port
    raise RuntimeError(f"no port in {PORTS} is free")


def free_ports(count: int) -> list[int]:
    return [claim_port() for _ in range(count)]
