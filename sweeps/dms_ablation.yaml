# @package _global_
sweep:
  paper:
    title: the DMS-YOLOv5 paper's Table 6
    split: test
  overrides: [+experiment=yolov5s, loss.iou=giou, score_test=true, model.window=auto]
  rows:
    - name: "YOLOv5"
      published: {precision: 38.2, recall: 29.5, ap50: 27.6}
    - name: "+RFB"
      modules: [RFB]
      overrides: ["block@model.context=rfb"]
      published: {precision: 38.1, recall: 31.3, ap50: 28.8}
    - name: "+CA"
      baseline: "+RFB"
      modules: [RFB, CA]
      overrides:
        - block@model.context=rfb
        - block@model.after_context=coordinate_attention
        - block@model.after_neck=coordinate_attention
      published: {precision: 40.3, recall: 35.9, ap50: 32.2}
    - name: "+4P"
      baseline: "+CA"
      modules: [RFB, CA, 4P]
      overrides:
        - block@model.context=rfb
        - block@model.after_context=coordinate_attention
        - block@model.after_neck=coordinate_attention
        - model.levels=[2,3,4,5]
        - anchors=fitted
      published: {precision: 42.5, recall: 39.1, ap50: 35.7}
    - name: "+Decoupled"
      baseline: "+4P"
      modules: [RFB, CA, 4P, Decoupled]
      overrides:
        - block@model.context=rfb
        - block@model.after_context=coordinate_attention
        - block@model.after_neck=coordinate_attention
        - model.levels=[2,3,4,5]
        - anchors=fitted
        - model/head=decoupled
      published: {precision: 45.6, recall: 44.4, ap50: 38.9}
    - name: "+CIoU and DIoU-NMS"
      baseline: "+Decoupled"
      modules: [RFB, CA, 4P, Decoupled, CIoU, DIoU-NMS]
      overrides:
        - +experiment=dms_yolov5
        - loss.iou=ciou
      published: {precision: 48.2, recall: 46.9, ap50: 39.7}
