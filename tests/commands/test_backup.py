"""`dassie backup`"""

import io
import tarfile

import pytest

from support.traffic import Publisher, numbers, store, texts_in


def test_a_backup_under_load_holds_all_that_was_confirmed_and_not_acked(
    cli, dassie, start_dassie, tmp_path
):
    def padded(count, first=0):
        return [text.ljust(500) for text in numbers(count, first)]

    cli("queues", "declare", "q")
    store(dassie.connect(), "q", padded(10_000))
    consumer = dassie.channel()
    consumer.qos(100)
    consumer.consume("q")
    publisher, acked = Publisher(dassie.connect()), set()

    def work():
        publisher.send("q", padded(50, 10_000 + publisher.sent)).wait(leaving=200)
        delivery = consumer.delivery()
        consumer.ack(delivery.tag)
        acked.add(delivery.body.decode())

    for _ in range(50):
        work()
    confirmed = {*padded(10_000), *publisher.acked}
    with cli.start("backup", tmp_path / "copy") as process:
        while process.poll() is None:
            work()
        assert process.returncode == 0, process.stderr.read()
    assert publisher.sent > 50 * 50, "there was no load"
    dassie.kill()

    assert (tmp_path / "copy").stat().st_mode & 0o077 == 0
    restored = texts_in(start_dassie(data_dir=tmp_path / "copy").connect(), "q")
    assert confirmed - acked <= set(restored)
    assert restored == sorted(set(restored), key=int)


def test_a_backup_never_replaces_anything(cli, tmp_path):
    assert "already exists" in cli.error("backup", tmp_path)


def test_a_refused_backup_leaves_nothing(cli, tmp_path):
    assert "401" in cli.error("backup", tmp_path / "copy", "--password", "wrong")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kept", [0, 512, 700, -1024])
def test_an_archive_that_is_cut_short_leaves_nothing(dassie, cli_answered, tmp_path, kept):
    whole = dassie.http("POST", "/api/backup").body
    assert "no backup was made" in cli_answered(200, whole[:kept]).error("backup", tmp_path / "c")
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_copy_is_refused(dassie, cli_answered, tmp_path):
    whole = dassie.http("POST", "/api/backup").body
    assert b"leveldb.Bytewise" in whole
    damaged = cli_answered(200, whole.replace(b"leveldb.Bytewise", b"LEVELDB.BYTEWISE"))
    assert "no backup was made" in damaged.error("backup", tmp_path / "copy")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../escaped", tarfile.REGTYPE),
        ("{here}/escaped", tarfile.REGTYPE),
        ("db", tarfile.SYMTYPE),
        ("db", tarfile.LNKTYPE),
    ],
)
def test_an_archive_cannot_write_outside_the_copy(cli_answered, tmp_path, name, kind):
    entry = tarfile.TarInfo(name.format(here=tmp_path))
    entry.type, entry.linkname = kind, ".."
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as writer:
        writer.addfile(entry)
    refusal = cli_answered(200, archive.getvalue()).error("backup", tmp_path / "copy")
    assert "is no file of a data directory" in refusal
    assert list(tmp_path.iterdir()) == []
