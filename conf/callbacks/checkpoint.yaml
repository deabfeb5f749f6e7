# More checkpoints, under logs/, beside the best.ckpt and last.ckpt that every run keeps.
checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: val/ap50
  mode: max
  save_top_k: 3
