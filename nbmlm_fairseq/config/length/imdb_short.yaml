# @package _global_
# Short task adaptation on IMDB.

optimization:
  max_epoch: 20
