# @package _global_
# YOLOv5s.

model:
  scale: s
