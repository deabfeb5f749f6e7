"""Whether W&B would upload. The client is asked, as its hosts and its stores of keys change between releases."""

import os


def can_upload() -> bool:
    """True if the user is logged in and has not chosen `wandb offline`. It never prompts, nor asks the server."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb.setup().settings.mode in ("online", "shared") and wandb.login(prompt=False, verify=False)
