_target_: lightning_det.models.PyramidNeck
_partial_: true
fusion: {_target_: lightning_det.models.Concatenate, _partial_: true}
block: {_target_: lightning_det.models.ELAN, _partial_: true, entry_ratio: 1.0, chain_ratio: 0.5, tap_every: 1}
downsample: {_target_: lightning_det.models.PoolAndStride, _partial_: true}
expand: {_target_: lightning_det.models.RepConv, _partial_: true}
repeats: 4
channels_ratio: 0.5
laterals: true
width: ${model.width}
