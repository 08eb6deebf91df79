# @package _global_
# Domain adaptation: one pass over the Amazon reviews.

optimization:
  max_update: 20000
