_target_: lightning_det.models.NonLocal
_partial_: true
