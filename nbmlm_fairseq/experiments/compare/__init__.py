"""The parts of ``nbmlm compare``: its settings, its plan of jobs, running them, and their results."""
