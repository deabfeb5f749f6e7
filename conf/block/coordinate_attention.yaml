_target_: lightning_det.models.CoordinateAttention
_partial_: true
