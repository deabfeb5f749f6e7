_target_: lightning_det.models.CARFB
_partial_: true
