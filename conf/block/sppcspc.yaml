_target_: lightning_det.models.SPPCSPC
_partial_: true
