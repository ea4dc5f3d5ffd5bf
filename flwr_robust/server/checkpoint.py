"""A folder from which a restarted ServerApp resumes."""

import os
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel

from flwr_robust.errors import DataError, explain
from flwr_robust.files import atomic_path
from flwr_robust.protocol.packing import pack, unpack

M = TypeVar("M", bound=BaseModel)


class Checkpoint:
    """Stores models that may hold arrays, a ZIP file each. With no folder it stores nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.folder = None if folder is None else Path(folder)

    def save(self, name: str, model: BaseModel) -> None:
        if self.folder is not None:
            with atomic_path(self.folder / f"{name}.zip") as draft, ZipFile(draft, "w") as archive:
                for key, part in pack(model).items():
                    archive.writestr(key, part)

    def load(self, name: str, kind: type[M]) -> M | None:
        """Return what was saved under this name, or None if nothing was."""
        if self.folder is None or not (path := self.folder / f"{name}.zip").exists():
            return None
        try:
            with ZipFile(path) as archive:
                parts = {key: bytearray(archive.read(key)) for key in archive.namelist()}
            return kind.model_validate(unpack(parts, finite=False))
        except (OSError, BadZipFile, ValueError) as error:
            raise DataError(
                f"cannot resume from {path} ({explain(error)}); restore the file, upgrade "
                "flwr-robust, or start afresh with an empty checkpoint folder"
            ) from error
