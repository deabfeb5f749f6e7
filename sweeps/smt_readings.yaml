# @package _global_
# Other ways to read the SMT paper's BiFPN and CARFB, each beside the row of `smt_ablation` that it would follow.
sweep:
  overrides: [+experiment=yolov5s_p2, model.window=auto]
  rows:
    - name: "+P2"
    - name: "+BiFPN"
      overrides: [model/neck=bifpn]
    - name: "+BiFPN that concatenates"
      overrides: [+model.neck.skips=true]
    - name: "+CARFB"
      baseline: "+BiFPN"
      overrides: [model/neck=bifpn, block@model.after_neck=carfb]
    - name: "+CARFB, branches of C/4"
      baseline: "+BiFPN"
      overrides: [model/neck=bifpn, block@model.after_neck=carfb, +model.after_neck.branch_ratio=0.25]
    - name: "+CARFB before the neck"
      baseline: "+BiFPN"
      overrides:
        - model/neck=bifpn
        - +block@model.neck.lateral_blocks.p2=carfb
        - +block@model.neck.lateral_blocks.p3=carfb
        - +block@model.neck.lateral_blocks.p4=carfb
        - +block@model.neck.lateral_blocks.p5=carfb
