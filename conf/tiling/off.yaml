defaults: [auto, _self_]

enabled: false
