_target_: lightning_det.models.PyramidNeck
_partial_: true
fusion: {_target_: lightning_det.models.Concatenate, _partial_: true}
block: {_target_: lightning_det.models.C3, _partial_: true, shortcut: false}
rejoin_reduced: true
width: ${model.width}
depth: ${model.depth}
