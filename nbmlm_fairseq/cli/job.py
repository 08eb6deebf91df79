"""Runs one job of ``nbmlm compare --slurm``, from the file that describes it. Submitted scripts name this module."""

import sys
from pathlib import Path

from nbmlm_fairseq.cli.main import guarded
from nbmlm_fairseq.experiments.compare.jobs import Job

if __name__ == "__main__":
    sys.exit(guarded("nbmlm compare", lambda path: Job.read(path).run(), Path(sys.argv[1])))
