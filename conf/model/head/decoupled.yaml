defaults: [anchor, _self_]

output:
  _target_: lightning_det.models.DecoupledOutput
  _partial_: true
  hidden: 256  # times the width
  convs: 1  # 3x3s in each branch
  width: ${model.width}
