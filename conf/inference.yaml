defaults:
  - data: auto
  - tiling: auto
  - _self_

checkpoint: null  # a checkpoint, an export, or a YOLOv5 .pt
output_dir: null  # by default a new folder under runs/
data:
  root: null
  image_size: null  # by default the checkpoint's
  batch_size: null  # by default what suits the device
device: auto  # auto, cpu, cuda, cuda:N or mps
precision: auto  # auto, fp32, bf16 or fp16
nms: null  # iou or diou; by default the checkpoint's
iou: null  # the NMS threshold; by default the checkpoint's
classes: null  # keep only these, as in [car,van]
tta:  # test-time augmentation
  flip: false
  scales: [1.0]  # multiples of the size, as in [1.0,1.3]
trust: []  # your own modules that the checkpoint may import
