_target_: lightning_det.models.TimmBackbone
_partial_: true
name: resnet18.a1_in1k
pretrained: false
frozen_level: 0  # with pretrained weights: leave the layers up to stride 2 ** this untrained
pooling_window: ${data.crop_size}  # at inference, squeeze and excitation pools over this many pixels; null for all
pooling_square: 64  # and squares of this many pixels share its result
