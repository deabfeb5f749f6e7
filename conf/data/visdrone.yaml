defaults: [base, _self_]

format: visdrone
url: https://github.com/ultralytics/assets/releases/download/v0.0.0
