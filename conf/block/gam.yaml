_target_: lightning_det.models.GAM
_partial_: true
