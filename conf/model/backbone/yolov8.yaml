_target_: lightning_det.models.CSPDarknet
_partial_: true
block: {_target_: lightning_det.models.C2f, _partial_: true}
repeats: [3, 6, 6, 3]
stem_kernel: 3
width: ${model.width}
depth: ${model.depth}
