"""The ``nbmlm`` command. Each subcommand is a module with ``add_arguments`` and ``run``, and its docstring is its help.

``run`` imports its workflow when it is called, so that ``nbmlm --help`` need not wait for NumPy or torch.
"""
