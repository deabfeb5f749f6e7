defaults: [visdrone, _self_]

format: auto  # whichever format data.root is in
