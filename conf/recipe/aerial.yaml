# @package _global_
# The quick recipe made safe for a long run on a GPU: larger crops, a cooler rate, colour jitter and a weight average.
defaults: [quick, _self_]

trainer: {max_epochs: 200, max_time: null, check_val_every_n_epoch: 5}
spot_checks: {count: 0}
sizing: {least_crop: 512}
data: {batch_size: 16, crops_per_image: 4}
optimizer: {lr: 0.002}
schedule: {warmup_steps: 500, hold: 0.2, final_lr_fraction: 0.01, ema_decay: 0.9995}
augment: {scale: 0.5, hsv: [0.015, 0.7, 0.4]}
