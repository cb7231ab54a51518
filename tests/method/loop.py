"""A host under `Method` whose right result is known: each row's colour is pulled to ten times its label."""

import io

import torch

from splat_densify import Method, ScoreStrategy
from tests.densify.hosts import cameras, make_model, noise, render, snapshot

POSES = cameras(7, "cpu")[0].inverse()


class Loop:
    def __init__(self, updates=40, budget=60, values=None, dtype=torch.float32, poses=POSES, **method):
        self.params, self.optimizers = make_model(40)
        self.params["shN"] = torch.nn.Parameter(torch.zeros(40, 3, 3))
        self.optimizers["shN"] = torch.optim.Adam([self.params["shN"]])
        self.params["sh0"].data[:] = self.target
        self.params.to(dtype)
        for name, value in (values or {}).items():
            self.params[name].data = value.clone()
        self.strategy, self.done = ScoreStrategy(budget=budget), 0
        self._arguments = {"budget": budget, "dtype": dtype, "tuning": {"average_last": 0.3}} | method
        self.method = Method(updates, **{"tuning": {"average_last": 0.3}} | method)
        self.method.attach(self.params, self.optimizers, self.strategy, poses, start=False)
        self.state = self.strategy.initialize_state()

    @property
    def model(self):
        return self.params, self.optimizers

    @property
    def count(self):
        return len(self.params["means"])

    @property
    def target(self):
        return 10 * self.params["ids"].detach()[:, None, None]

    @property
    def error(self):
        """Below 1 while every row has its own colour, and of the order of 10 once rows are mixed up."""
        return float((self.params["sh0"].detach() - self.target).abs().max())

    def forward(self):
        """The info and the loss. Its pull changes sides in every step, which makes the parameters jitter."""
        step, side = self.done, self.done % 2 - 0.5
        info, loss = render(self.params, noise(self.model, step, 4e-4), noise(self.model, step + 50))
        self.strategy.step_pre_backward(*self.model, self.state, step, info)
        colour = self.params["sh0"] + 0.3 * self.params["shN"].sum(1, keepdim=True)
        loss = loss + (colour - self.target + side).square().sum()
        shapes = "means", "scales", "quats", "opacities"
        return info, loss + sum(side * self.params[name].sum() for name in shapes)

    def train(self, steps, scaler=None, overflow=(), between=None):
        """`overflow` names the parameters whose gradient overflows; `between` runs before the second hook."""
        for _ in range(steps):
            info, loss = self.forward()
            (loss if scaler is None else scaler.scale(loss)).backward()
            for name in overflow:
                self.params[name].grad[0] = torch.inf
            for optimizer in self.optimizers.values():
                optimizer.step() if scaler is None else scaler.step(optimizer)
            if scaler is not None:
                scaler.update(1.0)
            for optimizer in self.optimizers.values():
                optimizer.zero_grad()
            if between is not None:
                between()
            self.strategy.step_post_backward(*self.model, self.state, self.done, info)
            self.done += 1
        return snapshot(self.model)

    def new_rows(self, count, label):
        rows = {name: param.detach()[:1].repeat_interleave(count, 0) for name, param in self.params.items()}
        rows["ids"][:], rows["sh0"][:], rows["shN"][:] = label, 10 * label, 0
        return rows

    def resumed(self, updates=None, **changes):
        """Another host, from this one's checkpoint."""
        file, states = io.BytesIO(), {name: o.state_dict() for name, o in self.optimizers.items()}
        torch.save([snapshot(self.model), states, self.strategy.state_dict(self.state)], file)
        values, states, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        other = Loop(updates or self.method.updates, values=values, **self._arguments | changes)
        for name, optimizer in other.optimizers.items():
            optimizer.load_state_dict(states[name])
        other.strategy.load_state_dict(other.state, state)
        other.done = self.done
        return other
