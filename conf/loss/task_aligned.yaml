_target_: lightning_det.losses.DistributionLoss
_partial_: true
assigner:
  _target_: lightning_det.losses.TaskAlignedAssigner
  top_k: 10
  alpha: 0.5
  beta: 6.0
  widen: true  # gives a cell to objects that lie between the cell centres
iou: ciou  # iou, giou, diou, ciou, eiou, siou, wiou, nwd, or a dotted path to your own
box_gain: 7.5
class_gain: 0.5
distribution_gain: 1.5
