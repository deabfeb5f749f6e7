_target_: lightning_det.models.ELANNet
_partial_: true
width: ${model.width}
