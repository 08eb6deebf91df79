"""The public Python classes: two scikit-learn estimators, and a collator for Transformers."""
