# @package _global_
sweep:
  paper:
    title: the SMT-YOLOv5 paper's Table 6
    split: val
  overrides: [+experiment=yolov5s_p2, model/neck=bifpn, model.window=auto]
  rows:
    - name: "0 blocks"
      overrides: ["model.dyhead.blocks=0"]
      published: {precision: 47.4, recall: 38.2, ap50: 37.8, ap: 21.0, gflops: 19.4}
    - name: "1 block"
      overrides: ["model.dyhead.blocks=1"]
      published: {precision: 51.0, recall: 39.7, ap50: 40.6, ap: 23.0, gflops: 22.3}
    - name: "2 blocks"
      overrides: ["model.dyhead.blocks=2"]
      published: {precision: 53.3, recall: 39.9, ap50: 41.5, ap: 23.8, gflops: 24.8}
    - name: "4 blocks"
      overrides: ["model.dyhead.blocks=4"]
      published: {precision: 53.4, recall: 42.1, ap50: 43.4, ap: 24.9, gflops: 29.2}
    - name: "6 blocks"
      overrides: ["model.dyhead.blocks=6"]
      published: {precision: 54.2, recall: 42.8, ap50: 44.5, ap: 25.6, gflops: 33.4}
