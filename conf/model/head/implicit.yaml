defaults: [anchor, _self_]

output: {_target_: lightning_det.models.ImplicitOutput, _partial_: true}
