# What Hydra's sweeper and launcher see of `train -m`. Each job's own settings are composed from train.yaml.
defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

sweep: {}
sweep_row: 0
hydra:
  output_subdir: null
  job: {name: lightning-det}
