defaults: [anchor, _self_]

assigner: {_target_: lightning_det.losses.OptimalTransportAssigner}
objectness_gain: 0.7
class_gain: 0.3
