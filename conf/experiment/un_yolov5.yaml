# @package _global_
# A reconstruction of UN-YOLOv5s from its abstract: P2, a wider neck with backbone skips, and residual SimAM blocks.
defaults:
  - yolov5s_p2
  - _self_
  - override /block@model.after_neck: residual_simam

name: un_yolov5_reconstruction
model:
  after_neck: {hidden_ratio: 0.25}  # which meets the published GFLOPs
  neck:
    level_ratios: {p2: 2, p3: 2}
    skips: true
