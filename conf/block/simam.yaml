_target_: lightning_det.models.SimAM
_partial_: true
