"""Whatever a host does, it gets a right result or an error that names the cause: docs/host-contract.md."""

import random

import pytest
import torch
from gsplat.strategy import ops
from torch.optim import lr_scheduler

from tests.densify.hosts import for_gsplat, same, snapshot
from tests.method.loop import Loop

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TRAINED = ("means", "scales", "quats", "opacities", "sh0", "shN")


class Play:
    """Random actions of a host, and what they oblige the plug-in to."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        tuning = {"average_last": 0.3, "pooled_views": self.dice.choice([1, 4])}
        self.loop = Loop(optimizer=self.dice.choice(["rmsprop", "rmsprop", "adam"]), tuning=tuning)
        self.scaler = torch.amp.GradScaler("cpu", init_scale=1.0)
        self.schedulers, self.stopped, self.label = [], {}, 100

    def some(self, most=5):
        mask = torch.zeros(self.loop.count, dtype=torch.bool)
        mask[self.dice.sample(range(self.loop.count), min(most, self.loop.count - 1))] = True
        return mask

    def insert(self):
        loop, self.label = self.loop, self.label + 1
        loop.strategy.insert(*loop.model, loop.state, loop.new_rows(self.dice.randint(0, 30), self.label))

    def remove(self):
        self.loop.strategy.remove(*self.loop.model, self.loop.state, self.some())

    def freeze(self):
        self.loop.strategy.freeze(*self.loop.model, self.loop.state, self.some(12))

    def thaw(self):
        self.loop.strategy.freeze(*self.loop.model, self.loop.state, None)

    def swap_rows_with_gsplat(self):
        loop = self.loop
        ops.remove(*for_gsplat(loop.model), loop.state, self.some())
        ops.duplicate(*for_gsplat(loop.model), loop.state, self.some() & ~self.frozen())
        loop.params["ids"].requires_grad_(False)

    def shuffle_values_in_place(self):
        order = torch.tensor(self.dice.sample(range(self.loop.count), self.loop.count))
        for param in self.loop.params.values():
            param.data = param.data[order]

    def replace_a_parameter(self):
        name = self.dice.choice(TRAINED)
        self.loop.params[name] = torch.nn.Parameter(self.loop.params[name].detach().clone())

    def add_a_scheduler(self):
        if (name := self.dice.choice(TRAINED)) not in self.stopped:
            self.schedulers.append((name, lr_scheduler.OneCycleLR(self.loop.optimizers[name], 5.0, 200)))

    def stop_or_restart_a_rate(self):
        name = self.dice.choice(TRAINED)
        self.schedulers = [(own, scheduler) for own, scheduler in self.schedulers if own != name]
        group = self.loop.optimizers[name].param_groups[0]
        if name in self.stopped:
            group["lr"] = self.stopped.pop(name)
        else:
            self.stopped[name], group["lr"] = group["lr"], 0.0

    def move_the_rounds(self):
        self.loop.strategy.refine_stop_iter = self.dice.randint(25, self.loop.method.updates - 2)

    def resume(self):
        self.loop, self.schedulers = self.loop.resumed(), []

    def resume_with_a_longer_run(self):
        self.loop, self.schedulers = self.loop.resumed(min(self.loop.method.updates + 15, 70)), []

    EDITS = (insert, remove, swap_rows_with_gsplat)
    ACTIONS = (*EDITS, freeze, thaw, shuffle_values_in_place, replace_a_parameter, add_a_scheduler)
    ACTIONS += (stop_or_restart_a_rate, stop_or_restart_a_rate, move_the_rounds)
    ACTIONS += (resume, resume_with_a_longer_run)

    def frozen(self):
        column = self.loop.state.get("frozen")
        return torch.zeros(self.loop.count, dtype=torch.bool) if column is None else column > 0

    def frozen_values(self):
        return {name: values[self.frozen()] for name, values in snapshot(self.loop.model).items()}

    def step(self):
        loop, dice = self.loop, self.dice
        before, held, rows = snapshot(loop.model), self.frozen_values(), loop.params["means"]
        overflow = [name for name in TRAINED if dice.random() < 0.05]
        edit = dice.choice((Play.insert, Play.remove)) if dice.random() < 0.05 else None
        loop.train(1, self.scaler, overflow, between=edit and (lambda: edit(self)))
        for _, scheduler in self.schedulers:
            scheduler.step()
        assert all(param.isfinite().all() for param in loop.params.values())
        assert loop.error < 2
        assert loop.params["scales"].max() < 0  # a scheduler's rate of 5 would go far beyond
        if edit is None:
            assert same(held, self.frozen_values())
        if loop.params["means"] is rows:
            assert all(torch.equal(before[name], loop.params[name]) for name in self.stopped)


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 200))]
)
def test_any_sequence_of_actions_gives_a_right_model_within_the_budget(seed):
    play = Play(seed)
    while play.loop.done < play.loop.method.updates:
        while play.dice.random() < 0.35:
            play.dice.choice(Play.ACTIONS)(play)
        play.step()
    assert play.loop.count <= 60
    assert {
        optimizer.state_dict()["method"]["done"] - play.loop.done
        for optimizer in play.loop.optimizers.values()
    } <= {-2, -1, 0}
