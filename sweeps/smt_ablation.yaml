# @package _global_
sweep:
  paper:
    title: the SMT-YOLOv5 paper's Table 8
    split: val
  overrides: [model.window=auto]
  rows:
    - name: "YOLOv5"
      overrides: ["+experiment=yolov5s"]
      published: {precision: 44.5, recall: 34.2, ap50: 33.5, ap: 17.4, gflops: 15.8}
    - name: "+P2"
      modules: [P2]
      overrides: ["+experiment=yolov5s_p2"]
      published: {precision: 47.2, recall: 36.7, ap50: 36.5, ap: 20.1, gflops: 18.8}
    - name: "+BiFPN"
      baseline: "+P2"
      modules: [P2, BiFPN]
      overrides:
        - +experiment=yolov5s_p2
        - model/neck=bifpn
      published: {precision: 47.4, recall: 38.2, ap50: 37.8, ap: 21.0, gflops: 19.4}
    - name: "+CARFB"
      baseline: "+BiFPN"
      modules: [P2, BiFPN, CARFB]
      overrides:
        - +experiment=yolov5s_p2
        - model/neck=bifpn
        - block@model.after_neck=carfb
      published: {precision: 50.5, recall: 38.8, ap50: 39.1, ap: 21.8, gflops: 22.7}
    - name: "+DyHead"
      baseline: "+CARFB"
      modules: [P2, BiFPN, CARFB, DyHead]
      overrides: ["+experiment=smt_yolov5"]
      published: {precision: 56.1, recall: 43.7, ap50: 45.9, ap: 26.7, gflops: 32.8}
