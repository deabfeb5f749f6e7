_target_: lightning_det.models.AlternatingConvs
_partial_: true
