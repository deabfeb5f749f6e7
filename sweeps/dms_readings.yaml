# @package _global_
# Other ways to read the DMS paper's fourth level, beside the row of `dms_ablation` that it follows.
sweep:
  overrides:
    - +experiment=yolov5s
    - loss.iou=giou
    - score_test=true
    - model.window=auto
    - block@model.context=rfb
    - block@model.after_context=coordinate_attention
    - block@model.after_neck=coordinate_attention
  rows:
    - name: "+CA"
    - name: "+4P"
      overrides: ["model.levels=[2,3,4,5]", anchors=fitted]
    - name: "+4P, SMT's anchors"
      overrides: ["model.levels=[2,3,4,5]", anchors=smt]
    - name: "+4P, P3 to P5 keep their objectness weights"
      overrides: ["model.levels=[2,3,4,5]", anchors=fitted, "loss.balance={4:4.0,8:4.0,16:1.0,32:0.4}"]
