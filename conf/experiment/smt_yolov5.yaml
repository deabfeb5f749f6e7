# @package _global_
# SMT-YOLOv5s: P2, BiFPN, CARFB and four DyHead blocks.
defaults:
  - yolov5s_p2
  - _self_
  - override /model/neck: bifpn
  - override /block@model.after_neck: carfb

model:
  dyhead: {blocks: 4}
