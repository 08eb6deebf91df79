# @package _global_
# Short task adaptation on Yelp.

optimization:
  max_epoch: 6
