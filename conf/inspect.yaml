defaults:
  - data: auto
  - anchors: visdrone
  - _self_

output_dir: null  # by default a new folder under runs/
