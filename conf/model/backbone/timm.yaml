_target_: lightning_det.models.TimmBackbone
_partial_: true
name: resnet18.a1_in1k
pretrained: false
