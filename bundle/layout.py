"""Where things lie in a bundle. Its top is the project's, and all that is not the project's is in one folder."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REQUIREMENTS = ROOT / "bundle/requirements.txt"

CARRIED = Path("carried")
MANIFEST = CARRIED / "manifest.json"  # the commit, the time of packing, the Python, and the files that hold GPU tests
WHEELS = CARRIED / "wheels"
FAIRSEQ = CARRIED / "fairseq"
HUB = CARRIED / "hub"  # laid out as Hugging Face's cache, so that the models keep their names
DATA = CARRIED / "data"  # for NBMLM_DATA


class BundleError(Exception):
    """A failure that one message explains."""
