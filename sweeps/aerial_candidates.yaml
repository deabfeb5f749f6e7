# @package _global_
# Candidates for a long run, on sequences held out of train. Run it at two lengths, and see what gains with time.
sweep:
  overrides:
    - +experiment=aerial_pretrained
    - recipe=quick
    - data.holdout=true
    - trainer.max_time=null
    - spot_checks.count=0
    - augment.scale=0.5
    - augment.hsv=[0.015,0.7,0.4]
    - model.half_pass=false
    - model.backbone.pooling_square=null
  rows:
    - name: "Linear head"
      overrides: [model.head.convs=0]
    - name: "3x3 head"
      overrides: [model.head.convs=1]
    - name: "3x3 head, 1600 px"
      overrides: [model.head.convs=1, data.image_size=1600]
    - name: "3x3 head, mixup"
      overrides: [model.head.convs=1, augment.mixup=0.3]
    - name: "3x3 head, EfficientNet-B0"
      overrides: [model.head.convs=1, model.backbone.name=efficientnet_b0.ra_in1k]
