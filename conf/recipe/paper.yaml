# @package _global_
trainer:
  max_epochs: 200

optimizer:
  name: sgd  # sgd (Nesterov), adamw, muon, or a dotted path such as torch.optim.RAdam
  lr: 0.01
  momentum: 0.937  # Adam's first beta too
  weight_decay: 0.0005
  backbone_lr_factor: 1.0  # below 1 for a pretrained backbone
  options: {}  # the optimiser's other arguments, as in {eps: 1e-6}

schedule:
  warmup_epochs: 3.0
  warmup_steps: 100  # at least this many batches
  warmup_bias_lr: 0.1  # with SGD, the biases' rate falls from here while the others rise from 0
  warmup_momentum: 0.8
  hold: 0.0  # the share of the run before the decay starts
  decay: linear  # linear, cosine, or a dotted path to your own
  final_lr_fraction: 0.01
  per_epoch: true  # decay once an epoch, if epochs are the only limit
  nominal_batch: 64  # gradients are summed up to this many images; null steps on every batch
  ema_decay: 0.9999  # null for no weight average
  ema_ramp: 2000  # updates

augment:
  mosaic: 1.0  # probability; crops use none
  close_mosaic: 0  # the last epochs with neither mosaic nor mixup
  nearby_partners: false  # mix with lately decoded frames instead of any; faster when they are not cached
  mixup: 0.0
  scale: 0.5  # 1 ± this for frames, e^± this for crops
  translate: 0.1
  degrees: 0.0
  shear: 0.0
  flip_horizontal: 0.5
  flip_vertical: 0.0
  hsv: [0.015, 0.7, 0.4]
  min_side: 2.0  # objects that end up smaller, in pixels, are dropped
  min_visible: 0.1  # as are those with less of their area in view
  class_balance: 0.5  # crops favour a class by 1 / count ** this
  transforms: []  # albumentations, as in [{_target_: albumentations.Blur, p: 0.1}]
