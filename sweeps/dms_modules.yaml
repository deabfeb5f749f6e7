# @package _global_
sweep:
  paper:
    title: the DMS-YOLOv5 paper's Tables 1 to 5
    split: test
  overrides: [+experiment=yolov5s, loss.iou=giou, score_test=true, model.window=auto]
  rows:
    - name: "YOLOv5"
      published: {precision: 38.2, recall: 29.5, ap50: 27.6}
    - name: "RFB"
      overrides: ["block@model.context=rfb"]
      published: {precision: 38.1, recall: 31.3, ap50: 28.8}
    - name: "CA"
      overrides:
        - block@model.after_context=coordinate_attention
        - block@model.after_neck=coordinate_attention
      published: {precision: 39.9, recall: 35.1, ap50: 30.1}
    - name: "4P"
      overrides:
        - model.levels=[2,3,4,5]
        - anchors=fitted
      published: {precision: 41.2, recall: 36.6, ap50: 31.0}
    - name: "Decoupled 640"
      overrides:
        - model.levels=[2,3,4,5]
        - anchors=fitted
        - model/head=decoupled
      published: {precision: 42.7, recall: 39.1, ap50: 32.7}
    - name: "Decoupled 1280"
      overrides:
        - model.levels=[2,3,4,5]
        - anchors=fitted
        - model/head=decoupled
        - data.image_size=1280
      published: {precision: 46.5, recall: 42.2, ap50: 35.6}
    - name: "DIoU"
      overrides: ["loss.iou=diou"]
      published: {precision: 39.1, recall: 29.9, ap50: 28.8}
    - name: "CIoU"
      overrides: ["loss.iou=ciou"]
      published: {precision: 39.0, recall: 30.2, ap50: 29.4}
    - name: "CIoU and DIoU-NMS"
      overrides:
        - loss.iou=ciou
        - postprocess.nms=diou
      published: {precision: 40.2, recall: 37.1, ap50: 31.8}
