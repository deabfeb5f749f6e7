"""When callbacks may read values, or have the ranks agree. Both stall an accelerator."""

from typing import Any

from lightning_det.machine import machine_of


def is_reading_step(module: Any) -> bool:
    return module.is_at_epoch_end or module.clock.steps % machine_of(module.device).steps_between_readings == 0


def on_any_rank(trainer: Any, condition: bool) -> bool:
    return trainer.strategy.reduce_boolean_decision(condition, all=False)
