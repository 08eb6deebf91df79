# @package _global_
# Task adaptation on Yelp.

optimization:
  max_epoch: 24
