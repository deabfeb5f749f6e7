_target_: lightning_det.models.CSPDarknet
_partial_: true
block: {_target_: lightning_det.models.C3, _partial_: true}
repeats: [3, 6, 9, 3]
stem_kernel: 6
width: ${model.width}
depth: ${model.depth}
