"""``nbmlm``. A module a command, each with ``add_arguments`` and ``run``; ``run`` imports what it needs."""
