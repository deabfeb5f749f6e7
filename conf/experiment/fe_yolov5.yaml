# @package _global_
# A reconstruction of FE-YOLOv5s from its abstract: P2 with GAM, non-local context, and deformable convolutions.
defaults:
  - yolov5s_p2
  - /block@model.neck.lateral_blocks.p2: gam
  - _self_
  - override /block@model.after_context: non_local
  - override /block@model.after_neck: deformable

name: fe_yolov5_reconstruction
