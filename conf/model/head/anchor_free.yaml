_target_: lightning_det.models.DistributionHead
_partial_: true
bins: 16
