_target_: lightning_det.models.Chain
_partial_: true
blocks:
  - {_target_: lightning_det.models.ScSE, _partial_: true}
  - {_target_: lightning_det.models.SPPF, _partial_: true}
