# @package _global_
# Fine-tuning on Yelp.

optimization:
  max_epoch: 2
