# @package _global_
sweep:
  paper:
    title: the DMS-YOLOv5 paper's Table 7
    split: test
  overrides: [score_test=true, model.window=auto]
  rows:
    - name: "YOLOv5"
      overrides:
        - +experiment=yolov5s
        - loss.iou=giou
      published: {precision: 38.2, recall: 29.5, ap50: 27.6}
    - name: "YOLOv3"
      overrides: ["+experiment=yolov3"]
      published: {precision: 34.2, recall: 30.5, ap50: 25.7}
    - name: "YOLOv7"
      overrides: ["+experiment=yolov7"]
      published: {precision: 40.1, recall: 38.9, ap50: 31.2}
    - name: "DMS-YOLOv5"
      overrides: ["+experiment=dms_yolov5"]
      published: {precision: 48.2, recall: 46.9, ap50: 39.7}
