_target_: lightning_det.models.Deformable
_partial_: true
