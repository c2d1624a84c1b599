"""The functions that PyTorch's cases name."""

import functools

import horovod.torch as hvd
import torch

from tests.support.contract import torch_scenarios
from tests.support.contract.case import RANKS, Trained
from tests.support.contract.torch_models import Dense
from tests.support.contract.torch_scenarios import OPTIMIZERS, STEPS, loss_of, prepare, take_steps
from tests.support.contract.torch_teams import Alone, Rank, copies

torch.set_num_threads(1)


def weights_of(model):
    return copies(model.state_dict().values())


def as_rank(rank, scenario, **options):
    team = Rank(rank)
    model = getattr(torch_scenarios, scenario)(team, **options)
    return Trained(team.first_weights, weights_of(model))


def alone(scenario, **options):
    return weights_of(getattr(torch_scenarios, scenario)(Alone(), **options))


def in_process_sets(rank):
    """Each rank is a set of its own, and trains on data of its own. Then both take rank 0's weights."""
    process_sets = [hvd.add_process_set([member]) for member in range(RANKS)]
    team = Rank(rank)
    model, optimizer = prepare(team, process_set=process_sets[rank])
    take_steps(model, optimizer, team.shares)
    hvd.broadcast_parameters(model.parameters(), root_rank=0)
    for process_set in process_sets:
        hvd.remove_process_set(process_set)
    return Trained(team.first_weights, weights_of(model))


def alone_on_first_share():
    model, optimizer = prepare(Alone())
    take_steps(model, optimizer, [0])
    return weights_of(model)


def joining(rank):
    """Rank 1 runs out of data two steps early."""
    team = Rank(rank)
    model, optimizer = prepare(team)
    take_steps(model, optimizer, team.shares, range(STEPS - 2 * rank))
    hvd.join()
    weights = model.state_dict() if rank == 0 else None
    model.load_state_dict(hvd.broadcast_object(weights))
    return Trained(team.first_weights, weights_of(model))


def alone_with_short_share():
    model, optimizer = prepare(Alone())
    take_steps(model, optimizer, range(RANKS), range(STEPS - 2))
    for step in range(STEPS - 2, STEPS):
        optimizer.zero_grad()
        (loss_of(model, step, [0]) / RANKS).backward()
        optimizer.step()
    return weights_of(model)


def take_scheduled_step(model, optimizer, scheduler, shares, step):
    loss_of(model, step, shares).backward()
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()


def elastic(rank):
    """Twice, a step and a backward pass are made and rolled back, as after the loss of a worker."""
    team = Rank(rank)
    model = team.build(Dense)
    optimizer = team.distribute(OPTIMIZERS["adamw"](model.parameters()), model)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)
    state = hvd.elastic.TorchState(model, optimizer, scheduler=scheduler, step=rank)
    take_step = functools.partial(take_scheduled_step, model, optimizer, shares=team.shares)
    state.sync()
    while state.step < STEPS:
        take_step(state.scheduler, step=state.step)
        state.step += 1
        state.commit()
        for _ in range(2):
            take_step(state.scheduler, step=99)
            state.step += 1
            loss_of(model, 99, team.shares).backward()
            optimizer.synchronize()
            state.restore()
            state.sync()
    return Trained(team.first_weights, weights_of(model))


def alone_with_schedule():
    model, optimizer = prepare(Alone(), optimizer="adamw")
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)
    for step in range(STEPS):
        take_scheduled_step(model, optimizer, scheduler, range(RANKS), step)
    return weights_of(model)


def adasum_of(first, second):
    """The sum of two changes if they are orthogonal, and their mean if they are equal."""
    overlap = (first * second).sum()
    return (1 - overlap / (2 * first.square().sum())) * first + (1 - overlap / (2 * second.square().sum())) * second


def alone_with_adasum(scenario, op, optimizer):
    """Adasum is no average, so this follows its definition: a step for each share, and their changes combined."""
    replicas = [prepare(Alone(), optimizer=optimizer) for _ in range(RANKS)]
    for step in range(STEPS):
        start = {name: weight.clone() for name, weight in replicas[0][0].state_dict().items()}
        for share, (model, its_optimizer) in enumerate(replicas):
            take_steps(model, its_optimizer, [share], [step])
        combined = {}
        for name, weight in start.items():
            combined[name] = weight + adasum_of(*(model.state_dict()[name] - weight for model, _ in replicas))
        for model, _ in replicas:
            model.load_state_dict(combined)
    return weights_of(replicas[0][0])
