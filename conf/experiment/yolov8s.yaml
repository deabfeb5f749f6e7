# @package _global_
# YOLOv8s.
defaults:
  - _self_
  - override /model/backbone: yolov8
  - override /model/neck: pan_c2f
  - override /model/head: anchor_free
  - override /loss: task_aligned
