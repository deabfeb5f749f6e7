# @package _global_
# aerial_n, deeper and on a larger input, within 33 GFLOPs.
defaults:
  - aerial_n
  - _self_

model:
  backbone: {channels: [128, 256, 512, 768], repeats: [0, 3, 5, 2]}
sizing: {largest_image: 1440, object_size: 26}
