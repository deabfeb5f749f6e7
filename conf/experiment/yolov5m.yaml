# @package _global_
# YOLOv5m.

model:
  scale: m
