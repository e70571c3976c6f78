"""Finds a model of the Hugging Face Hub in the local cache, or downloads the files that are needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cldnn.llm.folder_config import folder_config
from cldnn.llm.folder_vocabulary import (
    GENERATION_CONFIG,
    SPECIAL_TOKENS,
    TEMPLATE,
    TOKENIZER,
    TOKENIZER_CONFIG,
)
from cldnn.llm.folder_weights import CONFIG, INDEX, NOT_SAFETENSORS, SINGLE, shard_names
from cldnn.llm.gguf_weights import part_names
from cldnn.llm.reading import read_json
from cldnn.primitives.core.errors import Error


def local_copy(repository: str, gguf: str | None, needs_text: bool = True) -> Path | None:
    """It follows the cache's documented layout, since the library's own functions are slow to import."""
    from huggingface_hub.constants import HF_HUB_CACHE

    root = Path(HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    try:
        commit = (root / "refs" / "main").read_text().strip()
    except OSError:
        return None
    folder, absent = root / "snapshots" / commit, root / ".no_exist" / commit
    if gguf:
        return folder / gguf if all((folder / name).exists() for name in part_names(gguf)) else None
    weights = shard_names(folder / INDEX) if (folder / INDEX).exists() else [SINGLE]
    has_weights = all((folder / name).exists() for name in (CONFIG, *weights))
    has_text = all(
        (folder / name).exists() or (absent / name).exists() for name in (TOKENIZER, TOKENIZER_CONFIG)
    )
    return folder if has_weights and (has_text or not needs_text) else None


def download(repository: str, gguf: str | None) -> Path:
    try:
        with _explained(repository):
            return _download_gguf(repository, gguf) if gguf else _download_folder(repository)
    except Error:
        # Another program may have fetched only the weights, which serve for token ids.
        if (copy := local_copy(repository, gguf, needs_text=False)) is None:
            raise
        return copy


def _download_gguf(repository: str, gguf: str) -> Path:
    paths = [_fetch(repository, name) for name in part_names(gguf)]
    if paths[0] is None or None in paths:
        raise Error(f"it has no file {part_names(gguf)[paths.index(None)]!r}; {_gguf_choices(repository)}")
    return paths[0]


def _download_folder(repository: str) -> Path:
    if (config := _fetch(repository, CONFIG)) is None:
        raise Error(f"it has no {CONFIG}; {_gguf_choices(repository)}")
    folder_config(read_json(config))  # Refuses a model before its gigabytes come.
    commit = config.parent.name
    # The weights come last, so that a copy which has them is whole.
    for name in GENERATION_CONFIG, SPECIAL_TOKENS, TEMPLATE, TOKENIZER_CONFIG, TOKENIZER:
        _fetch(repository, name, commit)
    if _fetch(repository, SINGLE, commit) is None:
        if (index := _fetch(repository, INDEX, commit)) is None:
            raise Error(f"it has no {SINGLE}; {_gguf_choices(repository, NOT_SAFETENSORS)}")
        for name in shard_names(index):
            _fetch(repository, name, commit)
    return config.parent


def _fetch(repository: str, name: str, commit: str | None = None) -> Path | None:
    """None if the repository has no such file."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(repository, name, revision=commit))
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError as error:
        # A mirror may not say what is missing. If a commit is known, it can only be the file.
        if (
            commit
            and isinstance(cause := error.__cause__, HfHubHTTPError)
            and cause.response.status_code == 404
        ):
            return None
        raise


def _gguf_choices(repository: str, otherwise: str = "check the name") -> str:
    from huggingface_hub import list_repo_files

    names = sorted({part_names(name)[0] for name in list_repo_files(repository) if name.endswith(".gguf")})
    return (
        f"name one of its GGUF files, as in {f'{repository}/{names[0]}'!r}: {names}" if names else otherwise
    )


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except Error as cause:
        raise Error(f"{repository!r}: {cause}") from cause
    except errors.GatedRepoError as cause:
        raise Error(
            f"{repository!r} is gated; ask for access at https://huggingface.co/{repository}, "
            "and log in with `hf auth login`"
        ) from cause
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as cause:
        raise Error(
            f"{repository!r} is no file or folder here, and no model on Hugging Face; "
            "check the name, or log in with `hf auth login` if it is private"
        ) from cause
    except Exception as cause:  # Each of the library's transports has errors of its own.
        raise Error(
            f"{repository!r} is no file or folder here, and Hugging Face did not give it ({cause}); "
            "check the name, the network and the disk"
        ) from cause
