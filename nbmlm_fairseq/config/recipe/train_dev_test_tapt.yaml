# @package _global_
# TAPT on the train, dev and test texts (NB-MLM, Appendix C). It goes over the config tapt.

task:
  default_temperatures: nb=0.4,frequency=3.5,pmi=0.1
