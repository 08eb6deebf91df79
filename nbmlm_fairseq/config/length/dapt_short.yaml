# @package _global_
# Short domain adaptation, with a schedule of its own.

optimization:
  max_update: 4000

lr_scheduler:
  warmup_updates: 300
