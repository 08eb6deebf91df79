# @package _global_
# Fine-tuning on IMDB, as in Arefyev, Kharchev and Shelmanov (2021). For Yelp, add +length=yelp_finetune.

hydra:
  run:
    # Hydra would change to a new directory. Here, relative paths hold, and a requeued job finds its checkpoints.
    dir: .
  output_subdir: null
  job_logging:
    handlers:
      file:
        filename: /dev/null  # Hydra would copy the log to hydra_train.log in the working directory

common:
  fp16: true  # the task takes bf16 instead on a card that has it, and fp32 where there is no GPU
  fp16_init_scale: 4  # the loss is a sum over an update, so at fairseq's 128 the first updates overflow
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

# In the groups from here on, Hydra overrides only the fields that are listed. Add any other as +task.NAME=VALUE.
task:
  _name: nb_classify
  data: ???
  max_positions: 512
  class_weights: none
  ignore_teacher: false  # true leaves out a teacher's labels, where the directory has some for training
  warmup_fraction: 0.06
  require_pretrained: true
  prefer_bf16: true
  tokens_at_once: 0  # 0 fits each pass through the model to the device's memory
  shared_batch: 32  # several GPUs divide an update among them, while batch_size times update_freq equals this

model:
  _name: roberta_base
  hf_model: null  # the model becomes an hf_encoder if this is set, or if the starting checkpoint holds one
  pooling: first  # for an hf_encoder; own reads a sentence encoder's pooling
  template: null  # for an hf_encoder; with {text} and {blank}, the classifier reads the masked model at that blank
  dropout: null  # the model's own, which for RoBERTa is the paper's 0.1
  attention_dropout: null

criterion:
  _name: sentence_prediction

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)
  adam_eps: 1.0e-6
  weight_decay: 0.1

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 0  # if this is 0, task.warmup_fraction decides
  total_num_update: ${optimization.max_update}  # if this is 0, the decay spans optimization.max_epoch
  end_learning_rate: 0.0
  power: 1.0
