# @package _global_
# DMS-YOLOv5: RFB, coordinate attention, P2, a decoupled head, CIoU and DIoU-NMS.
defaults:
  - _self_
  - override /anchors: fitted
  - override /block@model.context: rfb
  - override /block@model.after_context: coordinate_attention
  - override /block@model.after_neck: coordinate_attention
  - override /model/head: decoupled

model:
  levels: [2, 3, 4, 5]
postprocess: {nms: diou}
