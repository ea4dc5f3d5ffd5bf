"""What `screen` saw in the files, kept beside its verdict so that the report can be made again."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from flwr_robust.errors import DataError, explain
from flwr_robust.files import atomic_path
from flwr_robust.report.exhibits import Exhibit
from flwr_robust.verdict import Text, Verdict

FILE_NAME = "evidence.json"


class SavedEvidence(BaseModel):
    version: Literal[1] = 1
    notes: list[Text]
    """What reading the files left out."""
    counts: dict[Text, int]
    """How many records each cleaned client set aside."""
    exhibits: dict[Text, Exhibit]
    """A few of those, for the clients that lost most."""
    triggers: dict[Text, str]
    """A picture of the pattern in each label's records."""

    def save(self, folder: Path) -> None:
        """Write the file or, if there is nothing to keep, delete an earlier screening's."""
        if not self.notes and not self.counts:
            (folder / FILE_NAME).unlink(missing_ok=True)
            return
        with atomic_path(folder / FILE_NAME) as draft:
            draft.write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, verdict: Verdict) -> Self | None:
        """Return the folder's evidence, or None if it has none for this verdict."""
        if not (path := folder / FILE_NAME).exists():
            return None
        try:
            evidence = cls.model_validate_json(path.read_bytes())
        except ValueError as error:
            raise DataError(
                f"{path} cannot be read ({explain(error)}); run `screen` again, or delete it"
            ) from error
        dropped = {client.name: client.dropped for client in verdict.clients if client.dropped}
        return evidence if evidence.counts == dropped else None
