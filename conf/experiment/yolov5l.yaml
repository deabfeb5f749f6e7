# @package _global_
# YOLOv5l.

model:
  scale: l
