defaults:
  - inference
  - _self_

source: null  # an image, a video, a georeferenced raster, a folder tree, or a quoted glob
split: null  # instead of a source: this split of the dataset at data.root
confidence: null  # 0.25; unless you set it, the coco and visdrone files keep down to 0.001, as scoring needs
max_detections: null  # for each image; by default no limit
max_candidates: null  # for each frame or tile, before NMS; by default no limit
multi_label: false  # report an object once for each likely class; the coco and visdrone files always do
annotate: true  # write copies with the boxes drawn
formats: []  # beside detections.json and counts.csv: any of [csv,geojson,dataset,coco,yolo,visdrone]
track: false  # give each object of a video an id, and count it once
frame_stride: 1  # use every n-th frame of a video
ground_resolution: null  # the metres a pixel that the model expects; georeferenced rasters are resampled to it
