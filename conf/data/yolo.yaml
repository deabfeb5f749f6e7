defaults: [base, _self_]

format: yolo
