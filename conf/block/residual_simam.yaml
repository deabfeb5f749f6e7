_target_: lightning_det.models.ResidualSimAM
_partial_: true
