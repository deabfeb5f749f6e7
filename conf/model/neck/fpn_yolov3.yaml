_target_: lightning_det.models.PyramidNeck
_partial_: true
fusion: {_target_: lightning_det.models.Concatenate, _partial_: true}
block: {_target_: lightning_det.models.AlternatingConvs, _partial_: true}
expand: {_target_: lightning_det.models.Conv, _partial_: true, kernel: 3}
repeats: 2
channels_ratio: 0.5
bottom_up: false
width: ${model.width}
