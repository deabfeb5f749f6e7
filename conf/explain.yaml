checkpoint: null  # one, or several to show side by side, as in [a.ckpt,b.ckpt]
source: null  # an image, a folder tree, or a quoted glob
output_dir: null  # by default a new folder under runs/
classes: null  # explain only these, as in car or [car,van]
level: null  # only the detections of this pyramid level, 2 to 5
detection: null  # only this detection; 0 is the best
confidence: 0.25
data:
  image_size: null  # by default the checkpoint's
device: auto
trust: []  # your own modules that the checkpoints may import
