root: null  # a folder, a zip, or a YAML or JSON file; VisDrone is downloaded if this is not given
classes: null  # [car, van] keeps these; {vehicle: [car, van]} merges; {van: car} renames; {blur: null} ignores
image_size: 640  # the long side that frames are scaled to
batch_size: 8  # for each device
workers: auto
cache: auto  # the scaled training images: auto keeps them in a file that runs share, true in memory, false not at all
cache_gb: 40  # the most that all those files take in the cache folder; 0 for none
ignored_regions: background  # background, or mask to leave them out of the loss
crop_size: null  # train on crops of this size instead of whole frames
frame_scale: null  # scale frames by this factor (1 is native) instead, train on crops, and predict in tiles
crops_per_image: 8  # the length of an epoch of crops
holdout: false  # validate on sequences held out of train, as happens when there is no validation split
val_fraction: 0.2
split_seed: 0
train_images: null  # use only this many, evenly spaced
val_images: null
test_images: null
