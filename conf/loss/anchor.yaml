_target_: lightning_det.losses.AnchorLoss
_partial_: true
assigner: {_target_: lightning_det.losses.ShapeAssigner, max_ratio: 4.0}
iou: ciou  # iou, giou, diou, ciou, eiou, siou, wiou, nwd, or a dotted path to your own
box_gain: 0.05
objectness_gain: 1.0
class_gain: 0.5
scale_gains: true  # all by 3 / levels, class by classes / 80, objectness by (size / 640) ** 2
# Objectness weight by stride, as in {8: 4.0, 16: 1.0, 32: 0.4}. null takes YOLOv5's, from the finest level on:
# 4, 1, 0.4 for three levels, and 4, 1, 0.25, 0.06 for four.
balance: null
