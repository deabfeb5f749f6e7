# @package _global_
# A small SMT-YOLOv5, with all four changes, on generated scenes.
defaults:
  - smt_yolov5
  - _self_
  - override /data: demo
  - override /recipe: demo

model:
  scale: n
  dyhead: {blocks: 1, channels: 128}
anchors: {fit: always, per_level: 2}
loss: {scale_gains: false, class_gain: 0.1}
