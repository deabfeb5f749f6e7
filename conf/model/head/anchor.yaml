_target_: lightning_det.models.AnchorHead
_partial_: true
anchors: null  # filled in from the `anchors` settings
