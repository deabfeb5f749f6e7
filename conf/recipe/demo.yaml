# @package _global_
# Learns the generated scenes in a few hundred steps.
defaults: [paper, _self_]

trainer: {max_epochs: 5}
optimizer: {name: muon, lr: 0.005, momentum: 0.9, weight_decay: 0.01}
schedule: {warmup_epochs: 0.0, warmup_steps: 30, warmup_momentum: null, hold: 0.3, per_epoch: false, nominal_batch: null, ema_decay: 0.98, ema_ramp: 100}
augment: {close_mosaic: 2, scale: 0.15, hsv: [0.015, 0.3, 0.2], min_visible: 0.4}
