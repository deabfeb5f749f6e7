name: wandb
project: lightning-det
entity: null
group: null  # by default the sweep's name
offline: false  # it is offline anyway when you are not logged in
checkpoint: false  # upload best.ckpt as an artifact
