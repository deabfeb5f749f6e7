# @package _global_
# A reconstruction of KPE-YOLOv5s from its abstract: k-means++ anchors, scSE before SPPF, and P2.
defaults:
  - _self_
  - override /anchors: fitted
  - override /block@model.context: scse_sppf

name: kpe_yolov5_reconstruction
model:
  levels: [2, 3, 4, 5]
anchors: {generations: 0}
