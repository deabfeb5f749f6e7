# @package _global_
# DMS-YOLOv5 at 1280 px.
defaults:
  - dms_yolov5
  - _self_

data: {image_size: 1280}
