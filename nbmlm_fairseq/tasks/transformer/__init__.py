"""What adapting and fine-tuning a transformer share: the base class, the data, the checks and the set-up."""
