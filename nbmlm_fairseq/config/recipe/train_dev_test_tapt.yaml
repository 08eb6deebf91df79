# @package _global_
# This variant of TAPT adapts on the train, dev and test texts (NB-MLM, Appendix C). Add it to the config tapt.

task:
  default_temperatures: nb=0.4,frequency=3.5,pmi=0.1
