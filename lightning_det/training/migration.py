"""What resuming needs from a checkpoint of an earlier format version."""

from typing import Any


def _from_version_1(content: dict[str, Any]) -> None:
    """One callback held the history and the best score, and the clock held shares of the run's length."""
    state = content["callbacks"].pop("RunKeeper")
    sums = {f"train/{name}": value for name, value in state["sums"].items()}
    if sums:
        sums = {"train/loss": sum(sums.values()), **sums}
    clock = content["clock"]
    content["callbacks"] |= {
        "History": {"rows": state["history"], "sums": sums, "counts": dict.fromkeys(sums, clock["batches"])},
        "RunCheckpoints": {"best_fitness": state["best_fitness"]},
    }
    del clock["progress"], clock["epoch_progress"]
    clock["updates_before_epoch"] = round(content["global_step"] * (1 - clock["batches"] / clock["steps"]))
    clock["seconds_before_epoch"] = state["history"][-1]["seconds"] if state["history"] else 0.0


def is_version_1(content: dict[str, Any]) -> bool:
    """Goes by the state, as a copy that a sweep scored again has a new version number around its old state."""
    return "RunKeeper" in content.get("callbacks", {})


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    if is_version_1(content):
        _from_version_1(content)
    return content
