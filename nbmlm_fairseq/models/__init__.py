"""The architectures that fairseq registers, and a faster forward pass for its own RoBERTa.

fairseq hands a model's ``build_model`` the task. Our tasks hand it a small record of inputs instead, so a model knows
nothing of tasks. A model that is handed anything else was given the wrong ``--task``.
"""
