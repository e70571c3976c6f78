"""Executables on disk: when a model's file is compiled again, and when it is not."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import cldnn
from cldnn.cli import main
from cldnn.compiler import pipeline
from cldnn.storage import cache, mappings, snapshots
from support import assert_close, normal, refused
from support.onnx_models import model_of
from support.processes import run_in_new_process

X = np.linspace(-1, 1, 3 * 64, dtype=np.float32).reshape(3, 64)


@pytest.fixture(autouse=True)
def folder(engine, tmp_path, monkeypatch):
    """An empty cache, which maps even these small files."""
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(mappings, "_LEAST_MAPPED_BYTES", 1)
    monkeypatch.setattr(snapshots, "_LEAST_COPIED_BYTES", 1)
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """It grows each time that the compiler runs."""
    calls, compile_graph = [], pipeline.compile_graph
    monkeypatch.setattr(pipeline, "compile_graph", lambda *given: calls.append(1) or compile_graph(*given))
    return calls


@pytest.fixture
def save(tmp_path, rng):
    """Writes the model with new weights, and gives its path and its result."""

    def save(rows=3, external=False):
        w, path = normal(rng, 64, 64), tmp_path / "model.onnx"
        model = model_of(f"(float[{rows}, 64] x) => (float[{rows}, 64] y) {{ y = MatMul (x, w) }}", w=w)
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=external, location="data")
        return path, X.astype(float) @ w

    return save


def result(path, engine, **options):
    return cldnn.compile(path, engine, **options).run({"x": X})["y"]


@pytest.mark.parametrize("rows", [3, "rows"])
@pytest.mark.parametrize("external", [False, True])
def test_the_same_content_is_compiled_once_and_other_content_anew(engine, save, compiles, rows, external):
    path, expected = save(rows, external)
    first, times = result(path, engine), path.stat()
    assert_close(first, expected)
    assert_array_equal(result(shutil.copy(path, path.with_name("copy.onnx")), engine), first)
    assert len(compiles) == 1

    path, expected = save(rows, external)
    for file in path.parent.iterdir():
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert_close(result(path, engine), expected)


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="only Linux tells what is paged in")
def test_checking_an_entry_leaves_it_out_of_memory():
    key = cache.key_of("an embedding")
    cache.save(cache.Kind.weights, key, [bytes(2**25)])
    contents = cache.mapped(cache.Kind.weights, key)
    resident = re.search(rf"{key}.*?Rss: +(\d+) kB", Path("/proc/self/smaps").read_text(), re.DOTALL)
    assert int(resident[1]) * 1024 < contents.nbytes / 4


def test_options_the_device_and_our_own_code_are_in_the_key(engine, save, compiles, monkeypatch):
    path, _ = save()
    result(path, engine)
    result(path, engine, precision="f16")
    monkeypatch.setattr(engine._backend, "description", replace(engine._backend.description, driver="newer"))
    result(path, engine)
    monkeypatch.setattr(cache, "package_digest", lambda: "edited")
    result(path, engine)
    assert len(compiles) == 4


def test_a_cached_program_explains_itself_alike(engine, save):
    path, _ = save()
    first, second = (cldnn.compile(path, engine).program for _ in range(2))
    assert (second.explain(), second.device_bytes) == (first.explain(), first.device_bytes)


@pytest.mark.parametrize("kind", ["executables", "weights", "models"])
@pytest.mark.parametrize("damage", ["emptied", "halved", "one bit", "deleted"])
def test_a_damaged_entry_is_rebuilt(engine, save, folder, kind, damage):
    path, expected = save("rows")
    result(path, engine)
    files = list((folder / kind).iterdir())
    assert files
    for file in files:
        contents = bytearray(file.read_bytes())
        contents[len(contents) // 2] ^= 0x40
        file.unlink()
        if damage != "deleted":
            file.write_bytes(contents[: {"emptied": 0, "halved": len(contents) // 2}.get(damage)])
    assert_close(result(path, engine), expected)
    assert all(cache.load(kind, file.name) for file in files)


@pytest.mark.parametrize("external", [False, True])
def test_a_network_outlives_its_files_and_the_cache(engine, save, folder, external):
    path, expected = save("rows", external)
    network = cldnn.compile(path, engine)
    assert_close(network.run({"x": X})["y"], expected)
    for file in path, path.with_name("data"):
        file.write_bytes(b"overwritten")
    shutil.rmtree(folder)
    assert_close(network.run({"x": X[:2]})["y"], expected[:2])
    assert_close(network.run({"x": X})["y"], expected)


def test_a_warm_start_imports_neither_onnx_nor_the_compiler(save):
    path, expected = save()
    script = f"""
import sys, numpy, cldnn
print(cldnn.compile({str(path)!r}).run({{"x": numpy.array({X.tolist()})}})["y"][0, 0])
print(*(name in sys.modules for name in ("onnx", "networkx", "cldnn.compiler.pipeline", "ml_dtypes")))
"""
    cold, warm = (run_in_new_process(script)[0].splitlines() for _ in range(2))
    assert_close(np.float32(warm[0]), expected[0, 0], 1e-4)
    assert (cold[1], warm[1]) == ("True True True True", "False False False False")


def test_a_topology_without_bf16_never_imports_ml_dtypes():
    script = """
import sys, cldnn
from cldnn import primitives as p
x = p.InputLayout("x", cldnn.Layout("f32", "bfyx", (1, 1)))
topology = cldnn.Topology(x, p.Data("w", [[3.0]]), p.FullyConnected("y", "x", "w"))
print(cldnn.compile(topology, precision="f16").run({"x": [[2]]})["y"].item(), "ml_dtypes" in sys.modules)
"""
    assert run_in_new_process(script)[0].split() == ["6.0", "False"]


def test_what_was_used_longest_ago_is_evicted(monkeypatch):
    monkeypatch.setenv("CLDNN_CACHE_MB", "1")
    keys, kind = [cache.key_of(n) for n in range(4)], cache.Kind.weights
    for age, key in enumerate(keys[:3]):
        cache.save(kind, key, [bytes(400_000)])
        os.utime(cache.folder() / kind / key, (age, age))
    cache.load(kind, keys[0])
    cache.save(kind, keys[3], [bytes(2_000_000)])
    cache.trim()
    assert [cache.exists(kind, key) for key in keys] == [True, False, True, False]


def test_a_cache_with_no_room_still_gives_the_result(engine, save, monkeypatch):
    monkeypatch.setenv("CLDNN_CACHE_MB", "0")
    path, expected = save("rows")
    assert_close(result(path, engine), expected)
    assert cache.entries() == []


def test_a_limit_that_is_no_number_is_named(engine, save, monkeypatch):
    monkeypatch.setenv("CLDNN_CACHE_MB", "2GB")
    with refused("CLDNN_CACHE_MB", "'2GB'", "megabytes"):
        result(save()[0], engine)


def test_the_command_shows_and_clears_only_the_cache(engine, save, folder):
    def shown(*flags):
        return json.loads(CliRunner().invoke(main, ["cache", "--json", *flags]).output)

    result(save()[0], engine)
    assert shown()["bytes"] == sum(file.stat().st_size for file in folder.glob("*/*")) > 64 * 64 * 4
    assert str(folder) in CliRunner().invoke(main, ["cache"]).output
    (notes := folder / "weights" / "notes.txt").write_text("the user's own")
    assert (shown("--clear")["bytes"], list(folder.glob("*/*"))) == (0, [notes])
