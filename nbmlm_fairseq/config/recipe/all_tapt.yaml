# @package _global_
# all-TAPT adapts on every text of the task (NB-MLM, section 4). The config tapt has these settings already.

task:
  default_temperatures: nb=0.4,frequency=3.5,pmi=0.1
