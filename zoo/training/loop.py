"""Train the seeds of one configuration."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from ..blueprint import State
from ..data.rows import Rows, as_tensor
from ..networks.inputs import input_dtype
from ..networks.slopes import squared_jacobian_norms, twice_differentiable
from ..seeding import generator_for, repeatable_kernels, seeded_globals
from ..support.errors import InputError
from .losses import LOSSES
from .procedure import Procedure
from .stacking import Alone, Stacked

_DEFAULT_RATES = {"sgd": 0.03, "adam": 1e-3, "adamw": 1e-3, "adagrad": 1e-2}


class Training(BaseModel):
    """The settings of a grid that change how a network is trained."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    optimizer: Literal["sgd", "adam", "adamw", "adagrad"] = "sgd"
    lr: float | None = Field(default=None, gt=0, le=1e30)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0, le=1e30)
    batch_size: Annotated[int, Field(ge=2)] | Literal["full"] = 64
    epochs: int = Field(default=60, ge=1, le=10**6)
    schedule: Literal["cosine", "constant"] = "cosine"
    loss: Literal["cross_entropy", "squared", "truncated_softmax"] = "cross_entropy"
    mixup: float = Field(default=0.0, ge=0)
    crop: int = Field(default=0, ge=0, le=1024)
    flip: bool = False
    gc_penalty: float = Field(default=0.0, ge=0)
    init_scale: float = Field(default=1.0, gt=0)

    def batch_starts(self, rows: int) -> range:
        """A last batch of one row is dropped: batch norm cannot use it."""
        return range(0, rows - 1, rows if self.batch_size == "full" else self.batch_size)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One seed's network after some epochs."""

    seed: int
    epoch: int
    steps: int
    seconds: float
    losses: list[float]
    state: State
    init: State


def train(
    build: Callable[[], nn.Module],
    settings: Training,
    rows: Rows,
    seeds: tuple[int, ...],
    *,
    keep: tuple[int, ...] = (),
    procedure: Procedure | None = None,
    stack: bool = False,
    device: str = "cpu",
) -> Iterator[Snapshot]:
    """Yield each seed after the last epoch and after those in `keep`.

    A seed fixes the initial weights and the order of the batches, whatever else is trained beside it.
    """
    procedure = procedure or Procedure()
    for group in [seeds] if stack else [(seed,) for seed in seeds]:
        modules = [_initialised(build, seed, settings.init_scale, procedure) for seed in group]
        inits = [_detached(module.state_dict()) for module in modules]
        dtype = _input_dtype_of(modules[0], rows, settings)
        network = (Stacked(modules) if stack else Alone(modules[0])).to(device).train()
        trainer = _Trainer(network, settings, procedure, rows, dtype=dtype, seeds=group, device=device)
        seconds = 0.0
        for epoch in range(settings.epochs + 1):
            if epoch:
                start = time.perf_counter()
                with seeded_globals("epoch", group, epoch), repeatable_kernels():
                    trainer.run_epoch()
                seconds += (time.perf_counter() - start) / len(group)
            if epoch in keep or epoch == settings.epochs:
                for i, state in enumerate(network.states()):
                    yield Snapshot(
                        seed=group[i],
                        epoch=epoch,
                        steps=trainer.steps,
                        seconds=seconds,
                        losses=[of_epoch[i] for of_epoch in trainer.curve],
                        state=_detached(state),
                        init=inits[i],
                    )


def _initialised(build: Callable[[], nn.Module], seed: int, scale: float, procedure: Procedure) -> nn.Module:
    with seeded_globals("init", seed), torch.no_grad():
        module = build()
        for parameter in module.parameters():
            if parameter.ndim > 1 and parameter.requires_grad:
                parameter.mul_(scale)
        procedure.load_pretrained(module)
    return module


def _input_dtype_of(module: nn.Module, rows: Rows, settings: Training) -> torch.dtype:
    precision = next(module.parameters()).dtype
    if settings.mixup or settings.gc_penalty:  # both need continuous inputs
        return precision
    with seeded_globals("input type"):
        return input_dtype(module.eval(), rows.take(np.arange(2))[0], precision)


def _detached(state: State) -> State:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in state.items()}


class _Trainer:
    def __init__(
        self,
        network: nn.Module,
        settings: Training,
        procedure: Procedure,
        rows: Rows,
        *,
        dtype: torch.dtype,
        seeds: tuple[int, ...],
        device: str,
    ) -> None:
        self.network, self.settings, self.rows, self.device = network, settings, rows, device
        self.orders = [generator_for("batches", seed) for seed in seeds]
        self.starts = settings.batch_starts(len(rows))
        self.procedure, self.steps, self.diverged = procedure, 0, False
        self.curve: list[list[float]] = []
        self.dtype = dtype
        self.y = torch.as_tensor(rows.labels, device=device)
        held = getattr(rows, "x", None)
        self.x = None if held is None else as_tensor(held).to(device, dtype)
        self.optimizer = self._optimizer([p for p in network.parameters() if p.requires_grad])
        self.rates = [group["lr"] for group in self.optimizer.param_groups]

    def _optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        settings = self.settings
        if self.procedure.optimizer:  # its own defaults hold for whatever the grid leaves out
            given = settings.model_dump(include={"lr", "momentum", "weight_decay"}, exclude_unset=True)
            return self.procedure.make_optimizer(parameters, **given)
        rate = settings.lr or _DEFAULT_RATES[settings.optimizer]
        shared: dict[str, Any] = {"lr": rate, "weight_decay": settings.weight_decay}
        if settings.optimizer == "adagrad":
            return torch.optim.Adagrad(parameters, **shared, foreach=True)
        if settings.optimizer == "adam":
            return torch.optim.Adam(parameters, **shared, fused=True)
        if settings.optimizer == "adamw":
            return torch.optim.AdamW(parameters, **shared, fused=True)
        return torch.optim.SGD(parameters, **shared, momentum=settings.momentum, fused=True)

    def run_epoch(self) -> None:
        if self.diverged:
            return
        order = torch.stack([torch.randperm(len(self.y), generator=g) for g in self.orders], 1).to(self.device)
        losses = torch.stack([self._step(order[start : start + self.starts.step]) for start in self.starts]).cpu()
        self.curve.append(losses.mean(0).tolist())
        self.diverged = bool(losses[-1].isnan().all())

    def _step(self, index: Tensor) -> Tensor:
        """Train on one batch for each copy, and return their losses before the step. `index` is (rows, copies)."""
        progress = self.steps / (self.settings.epochs * len(self.starts))
        decay = (1 + math.cos(math.pi * progress)) / 2 if self.settings.schedule == "cosine" else 1
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * decay
        x, share = self._inputs(index)
        seen = []

        def loss() -> Tensor:
            losses = self._losses(x, self.y[index], share)
            seen.append(losses.detach())
            return losses.sum()

        self.optimizer.zero_grad()
        self.procedure.take_step(getattr(self.network, "module", self.network), self.optimizer, loss)
        self.steps += 1
        if not seen:
            raise InputError("the training step never called `loss()`")
        return seen[0]

    def _inputs(self, index: Tensor) -> tuple[Tensor, float]:
        """An augmented batch, and the share of each example in its mixture with the one before."""
        settings = self.settings
        if self.x is None:
            x = self.rows.take(index.flatten().cpu().numpy())[0].to(self.device, self.dtype)
        else:
            x = self.x[index.flatten()]
        x = augmented(x, settings.crop, settings.flip).unflatten(0, index.shape)
        if not settings.mixup:
            return x, 1.0
        share = float(torch.distributions.Beta(settings.mixup, settings.mixup).sample())
        return x.roll(1, 0).lerp(x, share), share

    def _losses(self, x: Tensor, y: Tensor, share: float) -> Tensor:
        settings, loss = self.settings, LOSSES[self.settings.loss]
        if not settings.gc_penalty:
            scores = self.network(x)
        else:
            is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in self.network.modules())
            with twice_differentiable(is_recurrent=is_recurrent):
                scores = self.network(x.requires_grad_())
        losses = loss(scores, y)
        if settings.mixup:
            losses = loss(scores, y.roll(1, 0)).lerp(losses, share)
        if settings.gc_penalty:
            signs = torch.randint_like(scores, 2) * 2 - 1
            gradients = torch.autograd.grad(scores, x, signs, create_graph=True)
            penalties = squared_jacobian_norms(gradients, example_dimensions=2).to(losses.dtype)
            losses = losses + settings.gc_penalty * penalties
        return losses.mean(0)


def augmented(x: Tensor, crop: int, flip: bool) -> Tensor:
    """Shift each example by up to `crop` positions along every spatial axis, and mirror half of them."""
    per_example = (len(x),) + (1,) * (x.ndim - 1)
    for axis in range(min(2, x.ndim - 1), x.ndim) if crop else ():
        positions = torch.arange(x.shape[axis], device=x.device).view(-1, *[1] * (x.ndim - axis - 1))
        shifted = positions + torch.randint(2 * crop + 1, per_example, device=x.device)
        x = F.pad(x, (0, 0) * (x.ndim - axis - 1) + (crop, crop)).gather(axis, shifted.expand_as(x))
    return torch.where(torch.rand(per_example, device=x.device) < 0.5, x.flip(-1), x) if flip else x
