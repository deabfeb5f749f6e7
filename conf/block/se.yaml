_target_: lightning_det.models.SE
_partial_: true
