_target_: lightning_det.models.ScSE
_partial_: true
