enabled: null  # tiling=on, tiling=off, or auto: on if the model was trained with data.frame_scale, and for georeferenced rasters
size: null  # the largest tile side; 1280
overlap: null  # the least overlap; 64
scales: null  # multiples of the native resolution to tile at; [1.0,0.65], or the model's data.frame_scale
whole_frame: null  # also run the whole frame at data.image_size; true
