# @package _global_
# Task adaptation on IMDB.

optimization:
  max_epoch: 100
