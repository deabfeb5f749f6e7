# @package _global_
# The SMT paper's YOLOv5s-xs: a fourth level, at stride 4.
defaults:
  - _self_
  - override /anchors: smt

model:
  levels: [2, 3, 4, 5]
