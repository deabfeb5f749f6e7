_target_: lightning_det.models.RFB
_partial_: true
