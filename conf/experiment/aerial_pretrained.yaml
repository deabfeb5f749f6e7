# @package _global_
# aerial_n's neck and head on a MobileNetV3 that was trained on ImageNet.
defaults:
  - aerial_n
  - _self_
  - override /model/backbone: timm

model:
  backbone: {name: mobilenetv3_large_100.ra_in1k, pretrained: true, frozen_level: 2}
optimizer: {backbone_lr_factor: 0.4}
sizing: {largest_image: 1344}
