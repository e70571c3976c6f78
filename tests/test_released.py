"""Programs that were written against a release keep working. `data/released/` holds what each one had."""

import subprocess
import sys

import pytest

from support import ROOT
from support.surface import surface

RELEASED = ROOT / "tests/data/released"


def test_every_name_argument_flag_and_kernel_is_still_there():
    assert sorted(set((RELEASED / "surface.txt").read_text().splitlines()) - set(surface())) == []


@pytest.mark.parametrize(
    ("name", "arguments", "printed"),
    [
        ("smallest.py", [], "4."),
        ("extension.py", [], "chained_fold, estimated"),
        ("training_step.py", [], "step 30: loss 0.051, accuracy 100%"),
        ("quantized.py", [], "correlate at 1.000"),
        ("tuning.py", ["--output", "tuning.json", "--budget", "1"], "(4, 64, 1, 1)"),
    ],
)
def test_its_examples_run_unchanged(tmp_path, name, arguments, printed):
    command = [sys.executable, RELEASED / "examples" / name, *arguments]
    assert printed in subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout
