# @package _global_
# Domain adaptation: "DAPT" in Arefyev, Kharchev and Shelmanov (2021), one pass over Amazon reviews.
# For the short run, add +length=dapt_short.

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
  log_interval: 10

checkpoint:
  save_dir: checkpoints/dapt
  save_interval_updates: 500
  keep_interval_updates: 1
  no_epoch_checkpoints: true

distributed_training:
  distributed_world_size: 1

dataset:
  batch_size: 16

optimization:
  update_freq: [64]  # 1,024 samples an update
  lr: [2.0e-4]
  max_epoch: 0
  max_update: 20000

# In the groups from here on, Hydra overrides only the fields that are listed. Add any other as +task.NAME=VALUE.
task:
  _name: nb_masked_lm
  data: ???
  masking: nb
  nb_temperature: null  # null takes the masking scheme's value from the next line
  default_temperatures: nb=0.1,frequency=2.5,pmi=0.1
  pmi_min_df: 10
  snapshots: ''
  nb_weights: null
  long_documents: first
  warmup_fraction: 0.0
  require_pretrained: true
  prefer_bf16: true
  tokens_at_once: 0  # 0 fits each pass through the model to the device's memory
  shared_batch: 1024  # several GPUs divide an update among them, while batch_size times update_freq equals this
  sample_break_mode: eos
  tokens_per_sample: 512
  mask_prob: 0.15
  leave_unmasked_prob: 0.1
  random_token_prob: 0.1
  freq_weighted_replacement: false
  mask_whole_words: false

model:
  _name: roberta_base
  hf_model: null  # the model becomes an hf_encoder if this is set, or if the starting checkpoint holds one
  max_positions: null  # null takes it from the checkpoint
  dropout: null  # the model's own, which for RoBERTa is the paper's 0.1
  attention_dropout: null

criterion:
  _name: masked_lm

optimizer:
  _name: adam
  adam_betas: (0.9, 0.98)
  adam_eps: 1.0e-6
  weight_decay: 0.01

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 1500  # if this is 0, task.warmup_fraction decides
  total_num_update: ${optimization.max_update}  # if this is 0, the decay spans optimization.max_epoch
  end_learning_rate: 0.0
  power: 1.0
