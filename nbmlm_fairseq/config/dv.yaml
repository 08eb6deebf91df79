# @package _global_
# DV-ngrams-cosine with Naive Bayes sub-sampling, as in Zhang and Arefyev (2022).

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
  log_format: simple
  log_interval: 1000

checkpoint:
  save_dir: checkpoints/dv
  best_checkpoint_metric: accuracy
  maximize_best_checkpoint_metric: true

distributed_training:
  distributed_world_size: 1

dataset:
  batch_size: 1  # fairseq insists on a batch size, but the trainer of vectors makes its own batches

optimization:
  max_epoch: 0  # 0 lets the size of the corpus decide

task:
  _name: dv_ngrams_cosine
  data: ???
  negatives: 5
  subsampling: nb
  n_a: 2.0
  n_b: 3.0
  nb_weights: null
  threads: 0
  backend: auto
  save_minutes: 3.0

model:
  _name: dv_ngrams
  dimensions: 500
  similarity: cosine
  alpha: 6.0

criterion:
  _name: dv_ngrams_cosine
