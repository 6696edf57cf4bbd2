"""The package as an earlier commit has it."""

import subprocess
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def tree_at(commit, parent):
    """A folder in `parent` that holds the commit's `streamlearn/`, for PYTHONPATH. Raises CalledProcessError.

    One that is there already is used again, with the code that has been compiled in it.
    """
    lookup = ["git", "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}"]
    digest = subprocess.check_output(lookup, cwd=CHECKOUT, text=True).strip()
    folder = parent / digest
    if not folder.is_dir():
        archive = subprocess.check_output(["git", "archive", "--prefix=tree/", digest, "streamlearn"], cwd=CHECKOUT)
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
            Path(scratch, "tree").rename(folder)
    return folder
