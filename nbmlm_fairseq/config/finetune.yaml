# @package _global_
# Fine-tuning on IMDB, as in Arefyev, Kharchev and Shelmanov (2021). Yelp takes +length=yelp_finetune.

hydra:
  run:
    dir: .  # relative paths keep their meaning, and a requeued job finds its checkpoints
  output_subdir: null

common:
  fp16: true  # switched off where there is no GPU
  log_format: simple
  log_interval: 100

checkpoint:
  save_dir: checkpoints/finetune
  best_checkpoint_metric: accuracy  # or macro_f1
  maximize_best_checkpoint_metric: true
  no_epoch_checkpoints: true

distributed_training:
  distributed_world_size: 1

dataset:
  batch_size: 16

optimization:
  update_freq: [2]  # 32 documents an update
  lr: [1.0e-5]
  max_epoch: 4
  max_update: 0

# Hydra lets you override only the fields that are listed below.
task:
  _name: nb_classify
  data: ???
  max_positions: 512
  class_weights: none
  warmup_fraction: 0.06
  require_pretrained: true
  shared_batch: 32  # while batch_size times update_freq is this, several GPUs share it

model:
  _name: roberta_base
  hf_model: null  # setting it, or starting from a checkpoint of one, makes this an hf_encoder
  dropout: 0.1
  attention_dropout: 0.1

criterion:
  _name: sentence_prediction

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)
  adam_eps: 1.0e-6
  weight_decay: 0.1

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 0  # 0 leaves it to task.warmup_fraction
  total_num_update: ${optimization.max_update}  # 0 follows optimization.max_epoch
  end_learning_rate: 0.0
  power: 1.0
