defaults:
  - _self_
  - backbone: yolov5
  - /block@context: sppf
  - /block@after_context: none
  - neck: pan
  - /block@after_neck: none
  - head: anchor

scale: s  # n, s, m, l or x
width: ${scale_width:${model.scale}}
depth: ${scale_depth:${model.scale}}
levels: [3, 4, 5]  # any of 2 to 5; level n has stride 2 ** n
half_pass: false  # at inference, also run on the input at half its size, for large objects
window: null  # at inference, run on overlapping squares of this size; auto is the training crops', if there are any
dyhead:
  _target_: lightning_det.models.DyHead
  _partial_: true
  blocks: 0
  channels: 256  # times the width
  width: ${model.width}
