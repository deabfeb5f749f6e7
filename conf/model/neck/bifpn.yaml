defaults: [pan, _self_]

fusion: {_target_: lightning_det.models.WeightedSum}
rejoin_reduced: false
skips: true
