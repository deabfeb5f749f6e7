defaults:
  - inference
  - _self_

results: null  # instead of a checkpoint: a folder of VisDrone result files, or a COCO results JSON
split: val  # val or test
confidence: 0.001
max_detections: 500  # for each image; raise it for denser data
plots: true
