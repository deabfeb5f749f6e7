defaults: [base, _self_]

format: voc
