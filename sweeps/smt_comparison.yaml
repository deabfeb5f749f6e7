# @package _global_
sweep:
  paper:
    title: the SMT-YOLOv5 paper's Table 9
    split: val
  overrides: [model.window=auto]
  rows:
    - name: "YOLOv5s"
      overrides: ["+experiment=yolov5s"]
      published: {precision: 44.5, recall: 34.2, ap50: 33.5, ap: 17.4, gflops: 15.8}
    - name: "YOLOv3"
      overrides: ["+experiment=yolov3"]
      published: {precision: 49.2, recall: 38.3, ap50: 38.3, ap: 23.3, gflops: 154.7}
    - name: "YOLOv5l"
      overrides: ["+experiment=yolov5l"]
      published: {precision: 49.9, recall: 38.2, ap50: 38.3, ap: 21.5, gflops: 107.8}
    - name: "YOLOv8s"
      overrides: ["+experiment=yolov8s"]
      published: {precision: 50.9, recall: 45.6, ap50: 39.3, ap: 23.5, gflops: 28.8}
    - name: "YOLOv8n"
      overrides: ["+experiment=yolov8n"]
      published: {precision: 40.7, recall: 31.6, ap50: 30.5, ap: 17.4, gflops: 8.1}
    - name: "YOLOv7"
      overrides: ["+experiment=yolov7"]
      published: {precision: 51.4, recall: 42.1, ap50: 39.9, ap: 21.6, gflops: 103.5}
    - name: "SMT-YOLOv5s"
      overrides: ["+experiment=smt_yolov5"]
      published: {precision: 56.1, recall: 43.7, ap50: 45.9, ap: 26.7, gflops: 32.8}
    - name: "SMT-YOLOv8n"
      overrides: ["+experiment=smt_yolov8n"]
      published: {precision: 54.0, recall: 41.1, ap50: 43.4, ap: 26.4, gflops: 29.8}
    - name: "KPE-YOLOv5s (reconstruction)"
      overrides: ["+experiment=kpe_yolov5"]
      published: {precision: 52.5, recall: 39.1, ap50: 39.2}
    - name: "UN-YOLOv5s (reconstruction)"
      overrides: ["+experiment=un_yolov5"]
      published: {precision: 48.9, recall: 40.4, ap50: 40.5, ap: 22.5, gflops: 37.4}
    - name: "FE-YOLOv5s (reconstruction)"
      overrides: ["+experiment=fe_yolov5"]
      published: {ap50: 37.0, ap: 20.7, gflops: 31.0}
