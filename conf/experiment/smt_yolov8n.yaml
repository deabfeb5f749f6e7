# @package _global_
# SMT's four changes on YOLOv8n. This DyHead width comes nearest to the paper's 29.8 GFLOPs, counted its way.
defaults:
  - yolov8n
  - _self_
  - override /model/neck: bifpn_c2f
  - override /block@model.after_neck: carfb

model:
  levels: [2, 3, 4, 5]
  dyhead: {blocks: 4, channels: 384}
