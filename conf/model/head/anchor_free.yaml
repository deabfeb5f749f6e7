_target_: lightning_det.models.DistributionHead
_partial_: true
bins: 16
start_slope: 0.5  # boxes start about three strides wide; 0 starts them at fifteen, as YOLOv8 does
