# @package _global_
# A search for the best AP on val: python train.py -m +sweep=optuna +experiment=NAME data.root=DIR
defaults:
  - override /hydra/sweeper: optuna

sweep:
  searched: [optimizer.lr, optimizer.weight_decay, augment.scale]  # the values that name each row of the report

hydra:
  sweeper:
    direction: maximize
    study_name: lightning-det
    n_trials: 20
    n_jobs: 1
    sampler: {seed: 0}  # a repeated search proposes the same trials, so those that finished are skipped
    params:
      +optimizer.lr: tag(log, interval(0.001, 0.03))
      +optimizer.weight_decay: tag(log, interval(0.0001, 0.03))
      +augment.scale: interval(0.1, 0.7)
