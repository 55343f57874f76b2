import os
import subprocess
import sys

import pytest

from sharkbench.errors import RequestError
from sharkbench.store.cache import Cache
from sharkbench.store.maintenance import parse_size, prune, verify_cache
from tests.records import noise, shelve
from tests.support import run_cli

MB = 1_000_000


def fill(root, name, content, used):
    with Cache(root) as cache:
        entry = cache.get("program", {"name": name}, lambda folder: (folder / "data").write_bytes(content) and None)
    os.utime(entry.folder.parent / "entry.json", (used, used))
    return entry.folder


def pruned(root, max_size, **options):
    with Cache(root) as cache:
        return prune(cache, max_size, **options)


def test_the_least_recently_used_goes_first_and_shared_files_count_once(tmp_path):
    seeds = {"old": 1, "twin": 2, "used": 3, "new": 2}
    folders = {name: fill(tmp_path, name, noise(seed, MB), used) for used, (name, seed) in enumerate(seeds.items())}
    with Cache(tmp_path) as cache:
        cache.get("program", {"name": "used"}, None)
    assert pruned(tmp_path, 3.1 * MB).removed == 0
    assert pruned(tmp_path, 0, dry_run=True).removed == 4
    assert round(pruned(tmp_path, 2.1 * MB).freed / MB) == 1
    assert [name for name, folder in folders.items() if folder.exists()] == ["twin", "used", "new"]
    assert pruned(tmp_path, 1.1 * MB).size < 1.1 * MB
    assert [name for name, folder in folders.items() if folder.exists()] == ["used"]


def test_what_another_process_uses_stays_until_it_is_gone(tmp_path):
    used, idle = (fill(tmp_path, name, noise(name), 0) for name in ("used", "idle"))
    (tmp_path / "tunings").mkdir()
    code = f"""if True:
        import pathlib, sharkbench.store.cache as store
        with store.Cache(pathlib.Path({str(tmp_path)!r})) as cache:
            print(cache.get("program", {{"name": "used"}}, None).cached, flush=True)
            input()"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"True\n"
        done = run_cli("tank", "gc", "--max-size", "0", env=os.environ | {"SHARKBENCH_CACHE": str(tmp_path)})
        assert "which is in use" in done.stdout
        assert ((used / "data").read_bytes(), idle.exists()) == (noise("used"), False)
        process.kill()
    assert pruned(tmp_path, 0).size == 0
    assert (list(tmp_path.glob("blobs/*")), (tmp_path / "tunings").exists()) == ([], True)


@pytest.mark.parametrize("size", ["20", "lots", "-1GB", ""])
def test_a_size_that_is_none_is_refused(size):
    with pytest.raises(RequestError, match="such as 20GB"):
        parse_size(size)


def test_a_size_has_a_unit_unless_it_is_zero_or_large():
    assert list(map(parse_size, ["20GB", "1.5 MiB", "0", "10000"])) == [20 * 10**9, 3 << 19, 0, 10_000]


def test_verify_removes_what_is_damaged_and_only_that(tmp_path):
    whole, damaged = (fill(tmp_path, name, noise(name), 0) for name in ("whole", "damaged"))
    record = tmp_path / "records" / f"{shelve(tmp_path, 'net', {'a': b'a'}).digest}.json"
    (damaged / "data").write_bytes(noise("other"))
    record.write_bytes(record.read_bytes().replace(b"net", b"not"))
    done = run_cli("tank", "verify", env=os.environ | {"SHARKBENCH_CACHE": str(tmp_path)})
    assert (done.returncode, "Faults: 3" in done.stdout) == (1, True)
    assert [path.exists() for path in (whole, damaged, record)] == [True, False, False]
    with Cache(tmp_path) as cache:
        assert verify_cache(cache).faults == []
