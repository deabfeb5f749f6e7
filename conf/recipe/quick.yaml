# @package _global_
# Ten minutes on small crops: for trying an idea on a laptop.
defaults: [paper, _self_]

trainer:
  max_epochs: null
  max_time: "00:00:10:00"
  check_val_every_n_epoch: 1000  # only at the end, so that the time goes into training
spot_checks: {count: 4}
sizing: {least_crop: 192}
data:
  crop_size: ${sizing.crop}
  batch_size: 20
optimizer: {name: muon, lr: 0.005, momentum: 0.95, weight_decay: 0.05}
schedule:
  warmup_epochs: 0.0
  warmup_steps: 50
  warmup_momentum: null
  hold: 0.4
  final_lr_fraction: 0.0
  per_epoch: false
  nominal_batch: null
  ema_decay: null
augment: {mosaic: 0.0, scale: 0.3, hsv: [0.0, 0.0, 0.0], min_side: 1.0, min_visible: 0.3}
