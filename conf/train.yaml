defaults:
  - _self_
  - data: auto
  - model: base
  - loss: anchor
  - anchors: visdrone
  - recipe: paper
  - logger: csv
  - callbacks: []

name: null  # by default the experiment's
output_dir: null  # by default a new folder under runs/
seed: 0
resume: null  # a last.ckpt to go on from, with its own settings
weights: null  # a checkpoint or a YOLOv5 .pt whose matching tensors start the run
freeze: []  # stages that are not trained: backbone, context, after_context, neck, after_neck, dyhead, head
module: null  # a dotted path to your own subclass of DetectionModule
trust: []  # your own modules that a resumed checkpoint may import
precision: auto  # auto, fp32, bf16 or fp16
compile: false  # torch.compile the network
plots: true
score_test: false  # score the test split too, if it has labels
save_minutes: 5  # last.ckpt is saved this often within an epoch; null for only at its end
dry_run: false  # list the jobs or print the settings, and train nothing
retrain: false  # in a sweep, train the jobs that have finished too
sweep: null

postprocess:  # for validation, and stored in the checkpoint
  nms: iou  # iou or diou
  iou: 0.6
  max_detections: null  # scored in an image; by default 500 for VisDrone, and enough for the densest image otherwise

sizing:  # for data.image_size, data.frame_scale, data.crop_size and model.levels where they are `auto`
  object_size: 24  # the median object is scaled towards this many pixels
  largest_image: 1344  # which bounds the cost of a frame; far larger frames are cut into tiles
  least_crop: null  # the recipe's
  crop: ${sizing.least_crop}

spot_checks:  # cheap validations within the run, for its curves
  count: 0
  images: 16

trainer:  # any argument of Lightning's Trainer
  max_epochs: null
  max_time: null  # DD:HH:MM:SS; the schedule fits the first limit that it will meet
  accelerator: auto
  devices: 1
  precision: auto
  gradient_clip_val: 10.0
  num_sanity_val_steps: 0
  enable_model_summary: false
