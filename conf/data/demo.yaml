defaults: [base, _self_]

format: demo
image_size: 128
