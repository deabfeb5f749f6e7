defaults:
  - data: auto
  - _self_

checkpoint: null  # a checkpoint or a YOLOv5 .pt
output_dir: null  # by default a new folder under runs/
format: onnx  # onnx, openvino, torch (torch.export), or checkpoint (a small one, for sharing)
deformable: deform_conv  # or grid_sample, for runtimes without ONNX's DeformConv, such as TensorRT
int8: false  # OpenVINO only; calibrates on the images at data.root
calibration_images: 128
trust: []  # your own modules that the checkpoint may import
