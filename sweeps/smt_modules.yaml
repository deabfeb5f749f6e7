# @package _global_
sweep:
  paper:
    title: the SMT-YOLOv5 paper's Tables 3 to 5
    split: val
  overrides: [model.window=auto]
  rows:
    - name: "YOLOv5s"
      overrides: ["+experiment=yolov5s"]
      published: {precision: 44.5, recall: 34.2, ap50: 33.5, ap: 17.4, gflops: 15.8}
    - name: "YOLOv5s-xs"
      modules: [P2]
      overrides: ["+experiment=yolov5s_p2"]
      published: {precision: 47.2, recall: 36.7, ap50: 36.5, ap: 20.1, gflops: 18.8}
    - name: "YOLOv5s-xs-CARFB"
      modules: [P2, CARFB]
      overrides:
        - +experiment=yolov5s_p2
        - block@model.after_neck=carfb
      baseline: "YOLOv5s-xs"
      published: {precision: 48.2, recall: 37.5, ap50: 37.9, ap: 21.0, gflops: 20.8}
    - name: "YOLOv5s-xs-BiFPN"
      modules: [P2, BiFPN]
      overrides:
        - +experiment=yolov5s_p2
        - model/neck=bifpn
      baseline: "YOLOv5s-xs"
      published: {precision: 47.4, recall: 38.2, ap50: 37.8, ap: 21.0, gflops: 19.4}
