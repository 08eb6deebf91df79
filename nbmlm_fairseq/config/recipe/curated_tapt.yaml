# @package _global_
# Curated-TAPT adapts on the train split and the unlabelled texts (NB-MLM, Appendix C). Add it to the config tapt.

task:
  default_temperatures: nb=0.8,frequency=3.5,pmi=0.1
