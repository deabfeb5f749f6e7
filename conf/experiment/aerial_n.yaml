# @package _global_
# This project's own detector, within 10 GFLOPs: a large input, and a shallow network that ends at P4.
defaults:
  - _self_
  - override /model/backbone: aerial
  - override /model/neck: fpn_residual
  - override /model/head: anchor_free
  - override /loss: task_aligned
  - override /block@model.context: none
  - override /recipe: aerial

model:
  scale: n
  levels: auto
  head: {convs: 0, negative_bins: 1}
loss: {class_gain: 2.0}
data: {image_size: auto, frame_scale: auto}
sizing: {largest_image: 1024, crop: auto}
postprocess: {iou: 0.5}
