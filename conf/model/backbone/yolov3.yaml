_target_: lightning_det.models.Darknet53
_partial_: true
width: ${model.width}
depth: ${model.depth}
