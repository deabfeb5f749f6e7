"""Whether W&B has credentials, found out without its client, which would prompt."""

import os

from requests.utils import get_netrc_auth


def is_logged_in() -> bool:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    host = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    return bool(os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE") or get_netrc_auth(host))
