"""The manual's examples run as written, and the files that it names exist."""

import re
import shlex
import subprocess
import sys

import pytest

from support import ROOT

PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FOLDERS = "benchmarks", "cl_kernels", "cldnn", "examples", "impls", "kernel_selector", "primitives", "tests"
QUICK = "README.md", "extending.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("cldnn ")]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_a_pages_examples_run(page, tmp_path, monkeypatch, pytestconfig):
    if page not in QUICK and not pytestconfig.getoption("thorough"):
        pytest.skip("it needs --thorough")
    if page == "cache.md":  # It clears the cache.
        monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path / "cache"))
    sample_model, script = blocks("onnx.md", "python")[0], "\n".join(blocks(page, "python"))
    for arguments in ["-c", sample_model], ["-c", script], *(["-m", *words] for words in commands(page)):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        print(done.stdout, done.stderr)


@pytest.mark.parametrize("page", PAGES)
def test_the_source_files_that_a_page_names_exist(page):
    files = [path.as_posix() for folder in FOLDERS for path in (ROOT / folder).rglob("*.*")]
    named = set(re.findall(r"[` ]([\w/]+\.(?:pyi?|cl|h))[` ]", PAGES[page])) - {"train.py"}
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
