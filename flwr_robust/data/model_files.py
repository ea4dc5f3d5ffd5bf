"""Finding the files of a pretrained model, in a folder or on the Hugging Face Hub."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from flwr_robust.errors import SettingsError, explain
from flwr_robust.lazy import require

CONFIG, PREPROCESSOR, TOKENIZER, WEIGHTS = FILES = (
    "config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "model.safetensors",
)
"""The only files that are downloaded. None can hold code or a pickle."""
EXAMPLE = "timm/resnet18.a1_in1k"


def require_library(name: str) -> None:
    require(name, extra="pretrained", needed_by="a pretrained model as `features`")


def find_model(name: str) -> Path:
    """Return the folder that holds the named model, which is downloaded if need be."""
    folder = Path(name).expanduser()
    if not (name and folder.is_dir()):
        folder = _download(name)
    for file in (CONFIG, WEIGHTS):
        if not (folder / file).is_file():
            raise SettingsError(
                f"The features {name!r} lack {file}. Save the model with timm or transformers, "
                "as safetensors in one file."
            )
    require_library(library_of(folder))
    return folder.absolute()


def library_of(folder: Path) -> str:
    """Return the name of the library that saved the model."""
    return "timm" if "architecture" in read_json(folder / CONFIG) else "transformers"


def is_text_model(folder: Path) -> bool:
    config = read_json(folder / CONFIG)
    return "vocab_size" in config and not config.keys() & {"image_size", "vision_config"}


def digest_of(folder: Path, recipe: int) -> str:
    """Return a hash of the model's files, and of the version of our preprocessing."""
    digest = hashlib.sha256(str(recipe).encode())
    paths = (folder / name for name in (CONFIG, _input_file(folder), WEIGHTS))
    for path in filter(Path.exists, paths):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def from_transformers(folder: Path) -> Any:
    """Return the model without its head."""
    from transformers import AutoModel

    model, loading = AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        trust_remote_code=False,
        attn_implementation="eager",  # a config could otherwise name a kernel to download
        local_files_only=True,
        output_loading_info=True,
    )
    # Missing weights would be random. Only the pooler's may be missing, as it is not used.
    if missing := [key for key in loading["missing_keys"] if "pooler" not in key]:
        raise ValueError(f"its file lacks {min(missing)}")
    return model


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise SettingsError(f"Cannot read {path}. Save or download the model again.") from error


def _download(name: str) -> Path:
    require_library("huggingface_hub")
    from huggingface_hub import hf_hub_download

    def fetch(file: str, revision: str | None = None) -> Path:
        with suppress(OSError):  # a model that is here already needs no network
            return Path(hf_hub_download(name, file, revision=revision, local_files_only=True))
        return Path(hf_hub_download(name, file, revision=revision))

    try:
        folder = fetch(CONFIG).parent
    except Exception as error:  # the Hub's client raises many types
        raise SettingsError(
            f"The features {name!r} are neither a folder nor a model that the Hugging Face Hub "
            f"gives this machine. Check the name, as in {EXAMPLE}, and the network."
        ) from error
    library = library_of(folder)
    require_library(library)
    for file in (WEIGHTS,) if library == "timm" else (_input_file(folder), WEIGHTS):
        try:
            fetch(file, revision=folder.name)
        except Exception as error:
            raise SettingsError(
                f"Cannot fetch {file} of the features {name!r} ({explain(error)[:60]}). "
                f"Name a model with safetensors weights, such as {EXAMPLE}."
            ) from error
    return folder


def _input_file(folder: Path) -> str:
    """Return the name of the file that says how the model's inputs are prepared."""
    return TOKENIZER if is_text_model(folder) else PREPROCESSOR
