_target_: lightning_det.models.SPPF
_partial_: true
