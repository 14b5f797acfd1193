"""Flags, variables and the configuration file."""

import socket

import pytest

from support.process import StartFailed, run_dassie


def limit_of(broker):
    return broker.log().split("memory limit: ")[1].splitlines()[0]


def only_line(output):
    (line,) = output.splitlines()
    return line


@pytest.fixture
def config(tmp_path):
    def write(content):
        path = tmp_path / "dassie.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


def test_a_flag_wins_over_a_variable_and_that_over_the_file(start_dassie, config):
    file = ("--config", config('memory-limit = "100MiB"'))
    variable = {"DASSIE_MEMORY_LIMIT": "200MiB"}
    assert limit_of(start_dassie(*file)) == "100.0 MiB"
    assert limit_of(start_dassie(*file, env=variable)) == "200.0 MiB"
    assert limit_of(start_dassie(*file, "--memory-limit", "300MiB", env=variable)) == "300.0 MiB"


def test_a_variable_can_name_the_file(start_dassie, config):
    broker = start_dassie(env={"DASSIE_CONFIG": config("memory-limit = 104_857_600")})
    assert limit_of(broker) == "100.0 MiB"


def test_the_default_memory_limit_is_logged_with_its_origin(dassie):
    assert "a share of the" in limit_of(dassie)


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbfmemory-limit = "100MiB"\n',
        b'# limits\r\n\r\nmemory-limit = "100MiB"\r\nephemeral = false\r\n',
        b"  MEMORY_LIMIT\t=\t'100 mib'   # enough",
    ],
    ids=["byte order mark", "CRLF", "other spelling"],
)
def test_a_file_reads_the_same_however_it_was_saved(start_dassie, config, content):
    assert limit_of(start_dassie("--config", config(content))) == "100.0 MiB"


@pytest.mark.parametrize(
    "content, complaint",
    [
        ("\nmemory-limt = 1", "line 2: unknown key 'memory-limt'; did you mean 'memory-limit'?"),
        ("[server]\nlisten = 1", "line 1: unknown key 'server'"),
        ('memory-limit = "lots"', "memory-limit: invalid value 'lots': expected a size"),
        ('log-level = "loud"', "expected one of error, warn, info, debug, trace"),
        ("handshake-timeout = 10", "expected a duration"),
        ('data-dir = ["a", "b"]', "found array"),
        ("listen = [5672]", "expected HOST:PORT"),
        ('data-dir = "a"\ndata_dir = "b"', "line 2: 'data-dir' is set twice"),
        ('config = "other.toml"', "cannot name another"),
        ("\n\nmemory-limit = 1GiB", "line 3: "),
        ('"new\\nline" = 1', "unknown key 'new\\nline'"),
        ("ephemeral = true".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_the_cause(config, content, complaint):
    result = run_dassie("serve", "--config", config(content))
    assert result.returncode == 2
    assert "dassie.toml" in only_line(result.stdout)
    assert complaint in result.stdout


def test_a_missing_file_is_named(tmp_path):
    result = run_dassie("serve", "--config", tmp_path / "absent.toml")
    assert result.returncode == 2
    assert "absent.toml: No such file" in only_line(result.stdout)


def test_a_bad_variable_is_named(start_dassie):
    with pytest.raises(StartFailed) as failure:
        start_dassie(env={"DASSIE_MAX_CONNECTIONS": "many"})
    assert failure.value.status == 2
    assert "DASSIE_MAX_CONNECTIONS: invalid value 'many'" in only_line(failure.value.log)


def test_a_misspelt_variable_gets_a_warning_and_a_foreign_one_none(start_dassie):
    log = start_dassie(env={"DASSIE_MEMORY_LIMT": "1GiB", "DASSIE_SERVICE_HOST": "x"}).log()
    assert "DASSIE_MEMORY_LIMT is ignored; did you mean DASSIE_MEMORY_LIMIT?" in log
    assert "DASSIE_SERVICE_HOST" not in log


@pytest.mark.parametrize(
    "flags, complaint",
    [
        ("--memory-limit 63MiB", "must be at least 64.0 MiB"),
        ("--memory-limit 64MiB --max-message-size 33MiB", "at most half of memory-limit"),
        ("--memory-limit 4GiB --max-message-size 1GiB", "at most 512.0 MiB"),
        ("--max-connections 0", "max-connections must be above zero"),
    ],
)
def test_an_unworkable_limit_is_refused(start_dassie, flags, complaint):
    with pytest.raises(StartFailed) as failure:
        start_dassie(*flags.split())
    assert complaint in only_line(failure.value.log)


def test_a_taken_port_is_named_before_the_directory_is_touched(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run_dassie("serve", "--listen", address, "--data-dir", tmp_path / "data")
    assert result.returncode == 1
    assert f"cannot listen on {address}: Address already in use" in only_line(result.stdout)
    assert not (tmp_path / "data").exists()


def test_an_unusable_directory_is_named(start_dassie, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StartFailed) as failure:
        start_dassie(data_dir=tmp_path / "file" / "data")
    assert failure.value.status == 1
    assert str(tmp_path / "file") in only_line(failure.value.log)


def test_help_shows_each_flags_variable():
    result = run_dassie("serve", "--help")
    assert result.returncode == 0
    assert "DASSIE_DATA_DIR" in result.stdout and "DASSIE_HANDSHAKE_TIMEOUT" in result.stdout
