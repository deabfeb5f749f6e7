"""A callback through which tests watch a run and act in it."""

from typing import ClassVar

import lightning
import torch

from lightning_det.models import CSPDarknet


class Crash(Exception):
    pass


class Probe(lightning.Callback):
    """Records what each batch saw, and lets a test act at its start."""

    seen: ClassVar[list] = []
    act = None

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if Probe.act:
            Probe.act(trainer, module)

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        groups = {group["role"]: dict(group, params=None) for group in trainer.optimizers[0].param_groups}
        Probe.seen.append(
            {"epoch": trainer.current_epoch, "batch": batch, "groups": groups, "updates": trainer.global_step}
        )


PROBE = "trainer.callbacks=[{_target_:tests.probe.Probe}]"
TRUST = "trust=[tests.probe]"


def noisy(levels, **options):
    """A backbone with dropout, which draws random numbers."""
    backbone = CSPDarknet(levels, **options)
    backbone.stem = torch.nn.Sequential(backbone.stem, torch.nn.Dropout(0.1))
    return backbone


def at_step(step, action):
    Probe.act = lambda trainer, module: module.clock.steps == step and action(module)


def crash(_):
    Probe.act = None
    raise Crash
