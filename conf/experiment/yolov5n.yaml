# @package _global_
# YOLOv5n.

model:
  scale: n
