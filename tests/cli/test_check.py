"""`dassie check` and its `--salvage`."""

import pytest

from support.process import run_dassie

MARKER = b"find me in the files"


@pytest.fixture
def stopped(dassie):
    """A broker that was killed with 20 confirmed messages in the queue `kept`."""
    ch = dassie.channel(confirm=True)
    ch.queue(name="kept", durable=True)
    for tag in range(1, 21):
        ch.publish("kept", MARKER if tag == 10 else str(tag), delivery_mode=2)
        ch.confirms(1, first=tag)
    dassie.kill()
    return dassie


def damage(directory):
    (path,) = [each for each in directory.rglob("*.log") if MARKER in each.read_bytes()]
    path.write_bytes(path.read_bytes().replace(MARKER, MARKER.upper()))
    return path


def test_a_sound_directory_passes(stopped):
    result = run_dassie("check", "--data-dir", stopped.data_dir)
    assert result.returncode == 0, result.stdout


def test_damage_fails_the_check_and_its_file_is_named(stopped):
    path = damage(stopped.data_dir)
    result = run_dassie("check", "--data-dir", stopped.data_dir)
    assert result.returncode == 1
    assert path.name in result.stdout


def test_a_salvaged_directory_serves_what_was_readable(stopped, start_dassie, tmp_path):
    damage(stopped.data_dir)
    result = run_dassie("check", "--data-dir", stopped.data_dir, "--salvage", tmp_path / "new")
    assert result.returncode == 1
    salvaged = start_dassie(data_dir=tmp_path / "new").channel().drain("kept")
    assert [message.body for message in salvaged[:9]] == [b"%d" % tag for tag in range(1, 10)]


def test_a_missing_directory_is_an_error_and_is_not_created(tmp_path):
    result = run_dassie("check", "--data-dir", tmp_path / "absent")
    assert result.returncode == 1
    assert "absent" in result.stdout
    assert not (tmp_path / "absent").exists()
