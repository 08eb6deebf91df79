# @package _global_
# all-TAPT: every text of the task (NB-MLM, section 4). It goes over the config tapt, whose settings these are.

task:
  default_temperatures: nb=0.4,frequency=3.5,pmi=0.1
