# wandb sweep sweeps/wandb.yml, then wandb agent ID. Set the experiment and the data in `command`.
name: lightning-det
project: lightning-det
method: bayes
metric: {name: best/ap, goal: maximize}
parameters:
  optimizer.lr: {distribution: log_uniform_values, min: 0.001, max: 0.03}
  optimizer.weight_decay: {distribution: log_uniform_values, min: 0.0001, max: 0.03}
  augment.scale: {min: 0.1, max: 0.7}
command: [lightning-det, train, +experiment=yolov5s, recipe=quick, logger=wandb, "${args_no_hyphens}"]
