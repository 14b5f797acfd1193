"""The configuration files that the packages and the image carry."""

import re
from pathlib import Path

import pytest

from support.process import StartFailed

PACKAGING = Path(__file__).parents[2] / "packaging"


def test_every_commented_setting_in_the_packaged_file_is_understood(start_dassie, tmp_path):
    config = tmp_path / "dassie.toml"
    config.write_text(re.sub(r"(?m)^#(?=[a-z])", "", (PACKAGING / "dassie.toml").read_text()))
    # The limit is checked after the whole file has been read, and before anything is opened.
    with pytest.raises(StartFailed, match="max-connections must be above zero"):
        start_dassie("--config", config, "--max-connections", "0")


def test_the_images_file_admits_guest_from_another_machine(start_dassie):
    on_loopback = ("--metrics", "127.0.0.1:0", "--proxy-from", "127.0.0.1")
    broker = start_dassie("--config", PACKAGING / "container.toml", *on_loopback)
    conn = broker.connect(handshake=False)
    conn.write(b"PROXY TCP4 203.0.113.9 203.0.113.1 4321 5672\r\n")
    conn.handshake().channel().sync()
