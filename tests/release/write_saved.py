"""How `saved/` was written, with version 0.1.0 installed. It is a record: do not run it again.

PYTHONPATH=tests python tests/release/write_saved.py
"""

import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from release.federation import (
    LINEAR,
    NODES,
    PAPER,
    PRIVATE,
    SAVED,
    SCHEMA,
    Federation,
    command,
    softmax_regression,
)


def write_interrupted(scratch):
    """Keep what a kill would have left, late in the first pass."""
    nodes = Federation("legacy", discriminator=softmax_regression)

    def snapshot():
        if len(nodes.received["get_properties"]) == 11 * NODES + 1:
            shutil.copytree(scratch / "paper", "legacy-paper-interrupted")

    nodes.on_message = snapshot
    nodes.run(nodes.screened(checkpoint=scratch / "paper", **PAPER))


def write_ledger(scratch):
    ledger = scratch / "ledger.json"
    nodes = Federation(configs={5: {"screen-epsilon": 10, "screen-ledger": str(ledger)}})
    nodes.screen(screen_epsilon=8, schema=SCHEMA)
    shutil.copy(ledger, "ledger.json")


def main():
    with chdir(SAVED), TemporaryDirectory() as scratch:
        Path("message-linear").mkdir()  # fails if the files are already there
        Federation().screen(seed=3).save("verdict.json")
        nodes = Federation("message")
        nodes.run(nodes.screened(checkpoint="message-linear", **LINEAR), rounds=2)
        nodes = Federation("legacy")
        nodes.run(nodes.screened(checkpoint="legacy-private", **PRIVATE), rounds=2)
        write_interrupted(Path(scratch))
        write_ledger(Path(scratch))
        sizes = ["--clients", 12, "--samples", 100, "--rounds", 3, "--depth", 0]
        assert command("simulate", *sizes, "--out", "run") == 0
        assert command("sweep", "sweep.toml", "--out", "sweep") == 0
        for page in Path().glob("*/report.html"):  # the tests make these from the rest
            page.unlink()


if __name__ == "__main__":
    main()
