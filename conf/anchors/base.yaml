# auto fits them if `sizes` lacks a level, or if they can match under 98% of another dataset's boxes.
fit: auto  # auto, always or never
method: kmeans++  # or kmeans
generations: 1000  # of genetic refinement
per_level: 3  # when `sizes` doesn't say
at_size: 640  # `sizes` scale with the input size
sizes: null
