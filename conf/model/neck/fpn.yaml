defaults: [pan, _self_]

bottom_up: false
