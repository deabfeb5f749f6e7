# @package _global_
# A MobileNetV3 that was trained on ImageNet, with aerial_n's neck and a 3x3 in each branch of its head.
defaults:
  - aerial_n
  - _self_
  - override /model/backbone: timm

model:
  half_pass: true
  head: {convs: 1}
  backbone: {name: mobilenetv3_large_100.ra_in1k, pretrained: true, frozen_level: 2}
optimizer: {backbone_lr_factor: 0.4}
sizing: {largest_image: 1344}
