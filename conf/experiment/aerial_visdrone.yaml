# @package _global_
# The run that made weights/aerial-visdrone.ckpt: aerial_pretrained on two CPU cores, within 33 GFLOPs.
defaults: [aerial_pretrained, _self_]

trainer:
  max_time: "00:01:20:00"
  check_val_every_n_epoch: 1000  # only at the end, so that val chooses nothing
data: {image_size: 1440, crop_size: 224}
optimizer: {lr: 0.003}
augment:
  # The training images were recompressed, which smooths away a camera's grain.
  transforms:
    - {_target_: albumentations.Sharpen, alpha: [0.05, 0.25], lightness: [1.0, 1.0], p: 0.2}
    - {_target_: albumentations.GaussNoise, std_range: [0.005, 0.025], per_channel: false, p: 0.2}
