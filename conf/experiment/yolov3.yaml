# @package _global_
# YOLOv3.
defaults:
  - _self_
  - override /model/backbone: yolov3
  - override /block@model.context: five_convs
  - override /model/neck: fpn_yolov3

model:
  scale: l
