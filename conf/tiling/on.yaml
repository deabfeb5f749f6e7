defaults: [auto, _self_]

enabled: true
