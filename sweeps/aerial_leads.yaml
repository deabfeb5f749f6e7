# @package _global_
# One change at a time to aerial_n, at equal time, on sequences held out of train.
sweep:
  overrides:
    - +experiment=aerial_n
    - recipe=quick
    - data.holdout=true
    - trainer.max_time=00:00:02:00
    - data.crop_size=160
    - optimizer.lr=0.006
  rows:
    - name: "aerial_n"
    - name: "P2 at 896 px"
      overrides: ["model.levels=[2,3,4]", data.image_size=896]
    - name: "P5 at 896 px"
      overrides: ["model.levels=[3,4,5]", data.image_size=896]
    - name: "1344 px"
      overrides: [data.image_size=1344]
    - name: "Wider at 1280 px"
      overrides: [model.width=0.375, data.image_size=1280]
    - name: "Deeper and narrower P3"
      overrides: ["model.backbone.channels=[128,192,384,512]", "model.backbone.repeats=[0,4,4,2]"]
    - name: "Whole frames"
      overrides: [data.crop_size=null, data.batch_size=1]
    - name: "No class balance"
      overrides: [augment.class_balance=0]
    - name: "Masked regions"
      overrides: [data.ignored_regions=mask]
    - name: "No widening"
      overrides: [loss.assigner.widen=false]
    - name: "Class gain 4"
      overrides: [loss.class_gain=4]
    - name: "AdamW"
      overrides: [optimizer.name=adamw, optimizer.momentum=0.9]
    - name: "Half the rate"
      overrides: [optimizer.lr=0.003]
    - name: "Pretrained MobileNetV3"
      overrides:
        - +experiment=aerial_pretrained
        - model.head.convs=0
        - model.half_pass=false
        - optimizer.backbone_lr_factor=0.5
        - model.backbone.pooling_square=null
    - name: "The same, pooling whole frames"
      overrides:
        - +experiment=aerial_pretrained
        - model.head.convs=0
        - model.half_pass=false
        - optimizer.backbone_lr_factor=0.5
        - model.backbone.pooling_window=null
    - name: "Pretrained MobileNetV4"
      overrides:
        - +experiment=aerial_pretrained
        - model.head.convs=0
        - model.half_pass=false
        - model.backbone.name=mobilenetv4_conv_small.e2400_r224_in1k
        - optimizer.backbone_lr_factor=0.2
