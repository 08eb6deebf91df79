# @package _global_
# Fine-tuning on IMDB.

optimization:
  max_epoch: 4
