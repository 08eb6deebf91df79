# @package _global_
# TAPT adapts on the train split alone (NB-MLM, Appendix C). Add it to the config tapt.

task:
  default_temperatures: nb=0.8,frequency=3.5,pmi=0.1
