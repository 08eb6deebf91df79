"""The studies of the DV-ngrams-cosine paper, which train_scripts/paper/dv_study.py runs."""
