defaults:
  - inference
  - _self_

results: null  # instead of a checkpoint: a folder of VisDrone result files, or a COCO results JSON
split: val  # val or test
confidence: 0.001
max_detections: null  # for each image: 500 for VisDrone; for other data 500 or more, by how dense it is
max_candidates: null  # for each frame or tile, before NMS: 10000, or five for each detection if that is more
plots: true
