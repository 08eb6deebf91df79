# @package _global_
# TAPT: the train split alone (NB-MLM, Appendix C). It goes over the config tapt.

task:
  default_temperatures: nb=0.8,frequency=3.5,pmi=0.1
