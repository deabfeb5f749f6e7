defaults: [base, _self_]

format: coco
