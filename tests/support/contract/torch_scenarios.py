"""Ways in which programs train. Each takes a team (see torch_teams.py), and returns the trained model."""

import contextlib
import copy
import warnings

import torch
from torch import nn
from torch.nn.functional import mse_loss

from tests.support.contract.case import RANKS
from tests.support.contract.torch_models import MODELS, Dense, Normalized, batch

STEPS = 4


class SignDescent(torch.optim.Optimizer):
    """A user's own optimizer, with an argument that is neither optional nor kept in its groups."""

    def __init__(self, parameters, step_size):
        super().__init__(parameters, {})
        self.step_size = step_size

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter -= self.step_size * parameter.grad.sign()


OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=0.1),
    "momentum": lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, lr=0.05, weight_decay=0.5),
    "fused": lambda parameters: torch.optim.Adam(parameters, lr=torch.tensor(0.05), fused=True),
    "foreach": lambda parameters: torch.optim.NAdam(parameters, lr=0.05, foreach=True),
    "sparse_adam": lambda parameters: torch.optim.SparseAdam(parameters, lr=0.05),
    "lbfgs": lambda parameters: torch.optim.LBFGS(parameters, max_iter=2, line_search_fn="strong_wolfe"),
    "custom": lambda parameters: SignDescent(parameters, step_size=0.05),
}


def loss_of(model, step, shares):
    losses = []
    for share in shares:
        inputs, targets = batch(step, share)
        losses.append(mse_loss(model(share, inputs).float(), targets))
    return sum(losses) / len(losses)


def take_steps(model, optimizer, shares, steps=range(STEPS)):
    for step in steps:
        optimizer.zero_grad()
        loss_of(model, step, shares).backward()
        optimizer.step()


def prepare(team, model="dense", optimizer="sgd", **options):
    built = team.build(MODELS[model])
    distributed = team.distribute(OPTIMIZERS[optimizer](built.parameters()), built, **options)
    team.broadcast(built, distributed)
    return built, distributed


def plain(team, **options):
    model, optimizer = prepare(team, **options)
    take_steps(model, optimizer, team.shares)
    return model


def accumulating(team, passes, set_to_none=True, **options):
    model, optimizer = prepare(team, backward_passes_per_step=3, **options)
    for step in range(STEPS):
        for index in range(passes):
            (loss_of(model, step * passes + index, team.shares) / passes).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=set_to_none)
    return model


def summing(team, synchronizes_twice=False):
    model, optimizer = prepare(team, op="Sum")
    for step in range(STEPS):
        optimizer.zero_grad()
        (loss_of(model, step, team.shares) * len(team.shares) / RANKS).backward()
        if synchronizes_twice:
            team.synchronize(optimizer)
        with warnings.catch_warnings(action="ignore"):
            optimizer.step()
    return model


def clipping(team, synchronizes=True, largest_norm=0.3):
    model, optimizer = prepare(team)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss_of(model, step, team.shares).backward()
        if synchronizes:
            team.synchronize(optimizer)
        if largest_norm:
            nn.utils.clip_grad_norm_(model.parameters(), largest_norm)
        with team.skip_synchronize(optimizer):
            optimizer.step()
    return model


def scaling(team, synchronizes=True, unscales=True, **options):
    """In the second step only the second share overflows, and all ranks must leave that step out."""
    model, optimizer = prepare(team, **options)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model, step, team.shares)
        if step == 1 and 1 in team.shares:
            loss = loss * torch.inf
        scaler.scale(loss).backward()
        if synchronizes:
            team.synchronize(optimizer)
        if unscales:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        with team.skip_synchronize(optimizer) if synchronizes else contextlib.nullcontext():
            scaler.step(optimizer)
        scaler.update()
    return model


def with_closure(team, **options):
    model, optimizer = prepare(team, **options)
    for step in range(STEPS):

        def closure(step=step):
            optimizer.zero_grad()
            loss = loss_of(model, step, team.shares)
            loss.backward()
            return loss

        optimizer.step(closure)
    return model


def scheduled(team, schedules_first):
    """The scheduler is stepped from a hook, so a hook that ran twice would show."""
    model = team.build(Dense)
    optimizer = OPTIMIZERS["sgd"](model.parameters())
    if not schedules_first:
        optimizer = team.distribute(optimizer, model)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    optimizer.register_step_post_hook(lambda *_: scheduler.step())
    if schedules_first:
        optimizer = team.distribute(optimizer, model)
    team.broadcast(model, optimizer)
    optimizer.load_state_dict(optimizer.state_dict())
    with warnings.catch_warnings(action="error"):
        take_steps(model, optimizer, team.shares)
    return model


def resumed(team, model="dense", optimizer="adamw"):
    """Only rank 0 has a checkpoint, and loads it before the optimizer is wrapped."""
    built = team.build(MODELS[model])
    local = OPTIMIZERS[optimizer](built.parameters())
    if team.rank == 0:
        earlier = OPTIMIZERS[optimizer](built.parameters())
        take_steps(built, earlier, range(RANKS), steps=range(10, 12))
        earlier.param_groups[0]["lr"] /= 2
        local.load_state_dict(copy.deepcopy(earlier.state_dict()))
    distributed = team.distribute(local, built)
    team.broadcast(built, distributed)
    take_steps(built, distributed, team.shares)
    return built


def fine_tuning(team):
    """A frozen layer is released, another joins the optimizer, and a third is frozen."""
    model = team.build(MODELS["branching"])
    model.hidden.requires_grad_(False)
    optimizer = OPTIMIZERS["sgd"]([*model.hidden.parameters(), *model.output.parameters()])
    optimizer = team.distribute(optimizer, model, named=False)
    team.broadcast(model, optimizer)
    take_steps(model, optimizer, team.shares)
    model.hidden.requires_grad_(True)
    model.output.requires_grad_(False)
    optimizer.add_param_group({"params": model.branch.parameters()})
    take_steps(model, optimizer, team.shares)
    return model


def changing_optimizer(team):
    model, first_optimizer = prepare(team, optimizer="adamw")
    take_steps(model, first_optimizer, team.shares)
    second_optimizer = team.distribute(OPTIMIZERS["sgd"](model.parameters()), model)
    take_steps(model, second_optimizer, team.shares)
    return model


def twins(team):
    """Two models with the same names and shapes, each with its own optimizer, and one backward pass."""
    models = team.build(lambda: nn.ModuleList([Dense(), Dense()]))
    optimizers = [team.distribute(OPTIMIZERS["sgd"](model.parameters()), model) for model in models]
    team.broadcast(models, optimizers[0])
    for step in range(STEPS):
        sum(loss_of(model, step, team.shares) for model in models).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return models


def compiled(team):
    """This backend traces the forward and backward passes as the default one does, and needs no C++ compiler."""
    model, optimizer = prepare(team)
    take_steps(torch.compile(model, backend="aot_eager"), optimizer, team.shares)
    return model


def normalizing(team, sizes, **layer_options):
    model = team.build(lambda: Normalized(team.batch_norm(3, **layer_options)))
    optimizer = team.distribute(OPTIMIZERS["sgd"](model.parameters()), model)
    team.broadcast(model, optimizer)
    for step in range(STEPS):
        batches = [batch(step, share, sizes[share]) for share in team.shares]
        inputs, targets = (torch.cat(parts) for parts in zip(*batches, strict=True))
        optimizer.zero_grad()
        examples_of_an_even_share = sum(sizes) * len(team.shares) / RANKS
        loss = mse_loss(model(inputs), targets, reduction="sum") / (3 * examples_of_an_even_share)
        loss.backward()
        optimizer.step()
    return model
