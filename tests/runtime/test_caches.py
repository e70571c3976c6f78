"""Built kernels on disk: ours, and the copies that a driver keeps."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cldnn
from cldnn.kernel_selector.kernel import Kernel
from cldnn.runtime.opencl import discovery, parallel_build
from cldnn.runtime.opencl.pocl import setup
from cldnn.storage import cache
from support import refused
from support.processes import SCRIPT, run_in_new_process


def test_the_cache_is_reused_and_repaired(tmp_path):
    def entries_after_a_run():
        run_in_new_process(SCRIPT, CLDNN_CACHE_DIR=tmp_path)
        return {path: path.stat() for path in tmp_path.rglob("*") if path.is_file()}

    def write_times(entries):
        return {path: status.st_mtime_ns for path, status in entries.items()}

    first = entries_after_a_run()
    assert first
    assert write_times(entries_after_a_run()) == write_times(first)

    for path, status in first.items():
        os.truncate(path, status.st_size // 2)
    repaired = entries_after_a_run()
    assert all(repaired[path].st_size > status.st_size // 2 for path, status in first.items())


def test_an_unwritable_cache_costs_one_warning(tmp_path):
    # Nobody, not even root, can make a folder inside a file.
    (tmp_path / "file").touch()
    _, warnings = run_in_new_process(SCRIPT, CLDNN_CACHE_DIR=tmp_path / "file" / "cache")
    assert warnings.count("UserWarning: nothing can be cached") == 1


def test_an_unwritable_home_still_gives_the_output(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for name in ("CLDNN_CACHE_DIR", "POCL_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    printed, _ = run_in_new_process(SCRIPT + "print('right')", HOME=tmp_path / "file")
    assert printed.split() == ["right"]


FULL_DISK = """
import resource, cldnn
from cldnn import primitives as p

def attempt(slope):
    x = p.InputLayout("x", cldnn.Layout("f32", "bfyx", (2,)))
    topology = cldnn.Topology(x, p.Activation("y", "x", "linear", slope))
    try:
        print(cldnn.compile(topology).run({"x": [1, 2]})["y"])
    except cldnn.Error as error:
        print(error)

for slope, largest_file in enumerate((100, -1, 100, -1)):
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, -1))
    attempt(slope // 2 + 1)
"""


@pytest.fixture
def on_pocl(engine):
    if not setup.is_pocl(engine._backend.handle):
        pytest.skip("only PoCL needs a folder")


def test_a_disk_without_room_is_named_until_it_has_room(on_pocl, tmp_path):
    printed, _ = run_in_new_process(FULL_DISK, CLDNN_CACHE_DIR=tmp_path, TMPDIR=tmp_path)
    at_the_start, first, later, second = printed.splitlines()
    assert (first, second) == ("[1. 2.]", "[2. 4.]")
    for error in (at_the_start, later):
        assert (str(tmp_path) in error, "free space" in error, "install" in error) == (True, True, False)


def test_pocl_moves_from_a_folder_that_takes_no_files(on_pocl, tmp_path):
    (tmp_path / "file").touch()
    printed, _ = run_in_new_process(
        SCRIPT + "print('right')", POCL_CACHE_DIR=tmp_path / "file", TMPDIR=tmp_path
    )
    assert (printed, [path.name for path in tmp_path.iterdir()]) == ("right\n", ["file"])


def test_a_pocl_that_hides_for_want_of_a_folder_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(discovery, "_devices", list)
    with refused(str(tmp_path), "POCL_CACHE_DIR"):
        cldnn.Engine("cpu")


def test_a_helper_builds_what_its_parent_then_finds(engine, tmp_path, monkeypatch):
    programs = discovery.choose_device(engine.name.casefold())._programs
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path))
    kernels = [Kernel(f"__kernel void store(__global int* x) {{ *x = {value}; }}") for value in (1, 2)]
    assert not any(map(programs.is_cached, kernels))
    assert parallel_build._start([engine.name, "0"], kernels).wait() == 0
    assert all(map(programs.is_cached, kernels))


def test_helpers_share_the_work_and_end_with_a_failed_build(monkeypatch):
    started = {}

    def start(device, sources):
        started[sources] = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        return started[sources]

    monkeypatch.setattr(parallel_build, "_start", start)
    monkeypatch.setattr(parallel_build, "_MOST_WORKERS", 7)
    with pytest.raises(KeyboardInterrupt), parallel_build.building_ahead(["cpu"], "abcdefghijklmnopqrstu", 3):
        raise KeyboardInterrupt
    assert list(started) == ["usqomkigeca", "trpnljhfdb"]
    for helper in started.values():
        assert helper.wait(timeout=10) != 0


def test_an_entry_under_another_key_is_never_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path))
    ours, theirs, kind = cache.key_of("our driver"), cache.key_of("their driver"), cache.Kind.kernels
    cache.save(kind, theirs, [b"their binary"])
    assert cache.load(kind, ours) is None
    cache.save(kind, ours, [b"our binary"])
    assert cache.load(kind, ours) == b"our binary"
    (tmp_path / kind / ours).write_bytes((tmp_path / kind / theirs).read_bytes())
    assert cache.load(kind, ours) is None


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("damaged", ["*", "pocl"])
@pytest.mark.cases(1)
def test_the_drivers_own_cache_may_be_cut_short_too(tmp_path, monkeypatch, damaged, kept):
    for name in ("CLDNN_CACHE_DIR", "POCL_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    run_in_new_process(SCRIPT, XDG_CACHE_HOME=tmp_path)
    for path in filter(Path.is_file, tmp_path.glob(f"{damaged}/**/*")):
        os.truncate(path, int(path.stat().st_size * kept))
    assert run_in_new_process(SCRIPT + "print('right')", XDG_CACHE_HOME=tmp_path) == ("right\n", "")


@pytest.mark.cases(0)
def test_eight_processes_fill_one_cache(tmp_path):
    def all_at_once(drivers_folder):
        folders = {"CLDNN_CACHE_DIR": tmp_path / "ours", "POCL_CACHE_DIR": tmp_path / drivers_folder}
        with ThreadPoolExecutor(8) as pool:
            return set(pool.map(lambda _: run_in_new_process(SCRIPT + "print('right')", **folders), range(8)))

    assert all_at_once("built") == all_at_once("unpacked") == {("right\n", "")}
    run_in_new_process(SCRIPT, CLDNN_CACHE_DIR=tmp_path / "alone")
    ours, alone = ({x.name for x in (tmp_path / name / "kernels").iterdir()} for name in ("ours", "alone"))
    assert ours == alone
