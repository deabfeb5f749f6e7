"""Parameter groups and the optimiser."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from lightning_det.building import check_arguments, parameters_of
from lightning_det.errors import UserError
from lightning_det.importing import built_in_or_located
from lightning_det.settings.training import OptimizerSettings
from lightning_det.training.muon import Muon

OPTIMIZERS = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW, "muon": Muon}
# In the order of the groups, which stored optimiser states rely on. Only kernels and matrices decay.
ROLES = ("kernel", "bias", "scale")
KERNEL_FLAGS = ("fused", "foreach")
NamedParameters = Iterable[tuple[str, nn.Parameter]]
OptimizerFactory = Callable[[NamedParameters], torch.optim.Optimizer]


def _role(name: str, parameter: nn.Parameter) -> str:
    if parameter.ndim > 1:
        return "kernel"
    return "bias" if name.endswith("bias") else "scale"


def _keep_own_kernel(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    """A stored state names the kernel of the machine that wrote it, which this one may lack."""
    for group in state["param_groups"]:
        group.update({flag: optimizer.defaults[flag] for flag in KERNEL_FLAGS if flag in optimizer.defaults})


@dataclass
class GroupedOptimizer:
    """An optimiser factory: takes named parameters, and gives the optimiser that the `optimizer` settings describe.

    `kernel` is the machine's choice, such as {"fused": True}, for the optimisers that have it.
    """

    settings: OptimizerSettings
    kernel: dict[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.make = built_in_or_located("optimizer.name", self.settings.name, OPTIMIZERS)
        check_arguments(f"optimizer.options: {self.settings.name}", self.make, self.settings.options)
        # A mistake shows now, before the data is read.
        self([("kernel", nn.Parameter(torch.zeros(2, 2)))])

    def _groups(self, parameters: NamedParameters) -> list[dict[str, Any]]:
        members = defaultdict(list)
        for name, parameter in parameters:
            if parameter.requires_grad:
                members[_role(name, parameter), name.startswith("detector.backbone.")].append(parameter)
        groups = []
        for role, in_backbone in sorted(members, key=lambda key: (ROLES.index(key[0]), key[1])):
            lr = self.settings.lr * (self.settings.backbone_lr_factor if in_backbone else 1)
            groups.append(
                {
                    "params": members[role, in_backbone],
                    "name": f"backbone_{role}" if in_backbone else role,
                    "role": role,
                    "lr": lr,
                    "peak_lr": lr,
                    "scheduled_lr": lr,
                    "weight_decay": self.settings.weight_decay if role == "kernel" else 0.0,
                }
            )
        return groups

    def _arguments(self) -> dict[str, Any]:
        accepted, momentum = parameters_of(self.make), self.settings.momentum
        arguments: dict[str, Any] = {"lr": self.settings.lr}
        if "momentum" in accepted:
            arguments["momentum"] = momentum
        elif "betas" in accepted and isinstance(betas := accepted["betas"].default, tuple):
            arguments["betas"] = (momentum, *betas[1:])
        if self.settings.name == "sgd":
            arguments["nesterov"] = momentum > 0
        if not self.settings.options.keys() & KERNEL_FLAGS:
            arguments |= {flag: value for flag, value in self.kernel.items() if flag in accepted}
        return arguments | self.settings.options

    def __call__(self, parameters: NamedParameters) -> torch.optim.Optimizer:
        try:
            optimizer = self.make(self._groups(parameters), **self._arguments())
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"optimizer: {self.settings.name} can't be made with these settings: {error}") from error
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise UserError(f"optimizer.name: {self.settings.name} doesn't give a torch.optim.Optimizer.")
        optimizer.register_load_state_dict_pre_hook(_keep_own_kernel)
        return optimizer
