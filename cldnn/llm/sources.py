"""From what a user names to a folder or a GGUF file on this machine."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from cldnn.llm import hub
from cldnn.llm.folder_weights import CONFIG
from cldnn.llm.gguf_weights import part_names
from cldnn.llm.reading import naming
from cldnn.primitives.core.errors import Error
from cldnn.storage.files import checked_path

_EXTRA = "gguf", "huggingface_hub", "jinja2", "tokenizers"
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?<!\.gguf)(?:/((?:\w[^/]*/)*[^/]+\.gguf))?", re.ASCII)


def locate(source: str | os.PathLike[str]) -> Path:
    """It downloads a model of the Hub that is not here yet."""
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise Error(
            f"language models need the `llm` extra, and {missing[0]} is not installed; "
            'in cldnn\'s folder, run: pip install ".[llm]"'
        )
    path = checked_path(source, "a model")
    with naming(path):
        if path.exists():
            return _model_at(path)
    if isinstance(source, str) and (named := _HUB_ID.fullmatch(source)):
        if copy := hub.local_copy(named[1], named[2]):
            return copy
        if not Path(source.partition("/")[0]).is_dir():  # Or else it is a mistyped path.
            return hub.download(named[1], named[2])
    raise Error(
        f"{str(path)!r}: there is no such file or folder; give a GGUF file, a model's folder, "
        "or a Hugging Face id such as 'HuggingFaceTB/SmolLM2-135M-Instruct'"
    )


def _model_at(path: Path) -> Path:
    if not path.is_dir():
        is_of_a_folder = path.suffix in (".safetensors", ".json") and (path.parent / CONFIG).exists()
        return path.parent if is_of_a_folder else path
    # Names that begin with a dot are macOS's notes on other files.
    names = [name for name in os.listdir(path) if not name.startswith(".")]  # noqa: PTH208
    ggufs = sorted({part_names(name)[0] for name in names if name.lower().endswith(".gguf")})
    if CONFIG in names and (not ggufs or any(name.endswith(".safetensors") for name in names)):
        return path
    if len(ggufs) == 1:
        return path / ggufs[0]
    if ggufs:
        raise Error(f"it holds several GGUF files; name one of {ggufs}")
    if "adapter_config.json" in names:
        raise Error("it holds an adapter, and not a whole model; merge it into its base model")
    raise Error(f"it has no {CONFIG} and no GGUF file; give the folder that holds the model")
