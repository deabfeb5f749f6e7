defaults: [bifpn, _self_]

block: {_target_: lightning_det.models.C2f}
