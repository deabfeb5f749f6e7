entity: null  # your W&B user or team
project: lightning-det
