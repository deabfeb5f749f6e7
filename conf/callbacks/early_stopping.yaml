early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/ap
  mode: max
  patience: 30  # validations
