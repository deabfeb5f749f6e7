# @package _global_
# YOLOv7.
defaults:
  - _self_
  - override /model/backbone: yolov7
  - override /block@model.context: sppcspc
  - override /model/neck: pan_elan
  - override /model/head: implicit
  - override /loss: ota

model:
  scale: l
