import json
import multiprocessing
import ssl

import pytest
import trustme

from sharkbench.errors import RequestError
from sharkbench.store import transfer
from sharkbench.store.cache import Cache
from sharkbench.store.maintenance import verify_remote
from sharkbench.store.remotes import open_remote
from sharkbench.store.tank import Tank
from tests.records import blob_in, forge, noise, pull, push, shelve
from tests.servers import Proxy, free_ports, serving, serving_files

FILES = {"weights": noise(1), "sub/größe 1.txt": b"text", "empty": b""}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(transfer.BACKOFF, "max", 0.01)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def url(request, tmp_path):
    return request.getfixturevalue("s3_url") if request.param == "s3" else tmp_path / "a tank"


@pytest.fixture
def tank(tmp_path):
    shelve(tmp_path / "builder", "net", FILES)
    push(tmp_path / "builder", tmp_path / "tank")
    return tmp_path / "tank"


def test_what_is_shared_is_sent_and_fetched_once(tmp_path, url):
    large = {"weights": noise(2, 20 << 20)}
    shelve(tmp_path / "a", "cpu", FILES | large)
    assert push(tmp_path / "a", url).blobs == 4
    shelve(tmp_path / "a", "gpu", large | {"module": noise(3)})
    assert push(tmp_path / "a", url).bytes < 5000
    assert push(tmp_path / "a", url).blobs == 0
    pulled, traffic = pull(tmp_path / "b", url)
    assert pulled == {"cpu": FILES | large, "gpu": large | {"module": noise(3)}}
    assert (traffic.blobs, traffic.bytes) == (4, (20 << 20) + 3004)
    assert pull(tmp_path / "b", url)[1].blobs == 0


def push_together(root, url, barrier):
    barrier.wait()
    push(root, url)


def test_pushes_at_the_same_time_lose_nothing(tmp_path, url):
    names, context = "abcd", multiprocessing.get_context("spawn")
    barrier = context.Barrier(len(names))
    for name in names:
        shelve(tmp_path / name, name, {"own": noise(name), "shared": noise(0)})
    processes = [context.Process(target=push_together, args=(tmp_path / name, url, barrier)) for name in names]
    for step in (context.Process.start, context.Process.join):
        list(map(step, processes))
    assert [process.exitcode for process in processes] == [0] * len(names)
    index = json.loads(b"".join(open_remote(str(url)).read("index.json")))  # It is all that readers over HTTP see.
    assert sorted(row["names"][0] for row in index["records"]) == list(names)


def test_a_push_that_stops_shows_nothing_and_a_lost_index_is_made_again(tmp_path, tank):
    for name in "ab":
        last = shelve(tmp_path / "builder", name, {"own": noise(name)})
    (digest, _), *_ = last.record.entries[0].files.values()
    blob_in(tank, digest).mkdir(parents=True)
    with pytest.raises(RequestError, match="Cannot write to the tank"):
        push(tmp_path / "builder", tank)
    assert list(pull(tmp_path / "reader", tank)[0]) == ["net"]
    blob_in(tank, digest).rmdir()
    (tank / "index.json").write_text("{")
    push(tmp_path / "builder", tank)
    with serving_files(tank) as server:
        assert sorted(pull(tmp_path / "reader", server.url)[0]) == ["a", "b", "net"]


def test_http_is_read_only_and_takes_a_token_and_a_private_ca(tmp_path, tank, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving_files(tmp_path, tls=tls, token="sesame") as server:
        url = f"{server.url}/tank/"
        with pytest.raises(RequestError, match=r"not trusted.*SSL_CERT_FILE"):
            pull(tmp_path / "b", url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with pytest.raises(RequestError, match=r"HTTP 401.*SHARKBENCH_TANK_TOKEN"):
            pull(tmp_path / "b", url)
        monkeypatch.setenv("SHARKBENCH_TANK_TOKEN", "sesame")
        monkeypatch.setenv("SHARKBENCH_TANK", url)
        assert pull(tmp_path / "b", url)[0] == {"net": FILES}
        with pytest.raises(RequestError, match="can only be read"):
            push(tmp_path / "b", url)


@pytest.mark.parametrize("ending", ["", "/", "/index.json"])
def test_a_signed_query_reaches_each_file_as_it_was_written(tmp_path, tank, ending):
    tank.rename(tmp_path / "größe 1")
    query = "se=2030-01-01T00:00:00Z&sig=a%2Bb%3D%26c&empty="
    with serving_files(tmp_path, query=query) as server:
        assert pull(tmp_path / "b", f"{server.url}/größe%201{ending}?{query}#part")[0] == {"net": FILES}
        with pytest.raises(RequestError, match="HTTP 403"):
            pull(tmp_path / "b", f"{server.url}/größe%201{ending}")


def test_a_proxy_is_honoured(tmp_path, tank, monkeypatch):
    with serving_files(tank) as server, serving(Proxy, behind=server.server_port) as proxy:
        for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert pull(tmp_path / "b", server.url)[0] == {"net": FILES}
        assert len(proxy.requests) == len(server.requests) > 2


@pytest.mark.slow
def test_errors_name_the_cause_and_keep_a_password_to_themselves(tmp_path, s3_url, monkeypatch):
    shelve(tmp_path, "net", FILES)
    with pytest.raises(RequestError, match="does not answer") as caught:
        pull(tmp_path, f"http://me:hunter2@127.0.0.1:{free_ports(1)[0]}/tank?signature=hunter2")
    assert "hunter2" not in str(caught.value)
    for url in (s3_url, tmp_path / "nowhere"):
        with pytest.raises(RequestError, match="There is no tank in"):
            pull(tmp_path, url)
    with pytest.raises(RequestError, match="names no tank"):
        open_remote("ftp://127.0.0.1/tank")
    with pytest.raises(RequestError, match="--offline never connects"):
        open_remote(s3_url, offline=True)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(RequestError, match=r"denies access.*AWS_ACCESS_KEY_ID"):
        push(tmp_path, s3_url)


@pytest.mark.parametrize(
    "name", ["../../../../../../out", "a/../../out", "ABSOLUTE", "..\\out", "weights/x", "x" * 300]
)
def test_a_record_cannot_write_outside_the_cache(tmp_path, tank, name):
    def add(record):
        files = record["entries"][0]["files"]
        files[name.replace("ABSOLUTE", str(tmp_path / "out"))] = files["weights"]

    forge(tank, add)
    with pytest.raises(RequestError, match=r"A record in .* is refused"):
        pull(tmp_path / "b", tank)
    assert not list(tmp_path.rglob("out"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(padding="x" * (9 << 20)), "larger than 8 MiB"),
        (lambda record: record.update(format_version=2), "format version 2.*Upgrade"),
        (lambda record: record["entries"][0]["files"].update(weights=["../../index.json", 5]), "is refused"),
        (lambda record: record["entries"][0]["files"]["weights"].__setitem__(1, 1 << 42), "This needs .* free"),
    ],
)
def test_a_record_is_not_trusted(tmp_path, tank, change, message):
    forge(tank, change)
    with pytest.raises(RequestError, match=message):
        pull(tmp_path / "b", tank)


def test_verify_finds_what_is_damaged_in_a_remote_and_force_mends_it(tmp_path, tank):
    def faults():
        with Cache(tmp_path / "builder") as cache:
            return verify_remote(Tank(cache, open_remote(str(tank)))).faults

    assert faults() == []
    blobs = {path.read_bytes(): path for path in tank.glob("blobs/*/*")}
    blobs[FILES["weights"]].write_bytes(noise(9))
    blobs[b"text"].unlink()
    assert sorted(fault.split(" ", 1)[1] for fault in faults()) == ["of net is damaged", "of net is missing"]
    push(tmp_path / "builder", tank, force=True)
    assert faults() == []
