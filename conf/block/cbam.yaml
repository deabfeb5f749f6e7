_target_: lightning_det.models.CBAM
_partial_: true
