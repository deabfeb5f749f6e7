# @package _global_
# YOLOv8n.
defaults:
  - yolov8s
  - _self_

model:
  scale: n
