"""nerfstudio's trainer, with the method's optimisers and a run whose length survives resuming."""

from typing import Any

from nerfstudio.engine.optimizers import AdamOptimizerConfig, Optimizers
from nerfstudio.engine.trainer import Trainer

from splat_densify.errors import InputError


class ScoreTrainer(Trainer):
    def setup_optimizers(self) -> Optimizers:
        config, model = self.config, self.pipeline.model
        if self.world_size > 1 or any(self.gradient_accumulation_steps[n] > 1 for n in model.gauss_params):
            raise InputError("splatfacto-score trains on one GPU, without gradient accumulation.")
        replaced = {
            name: {"optimizer": AdamOptimizerConfig(), "scheduler": None} for name in model.gauss_params
        }
        optimizers = Optimizers(config.optimizers | replaced, self.pipeline.get_param_groups())
        cameras = self.pipeline.datamanager.train_dataset.cameras.camera_to_worlds
        start = config.load_dir is None and config.load_checkpoint is None
        model.attach(config.max_num_iterations, optimizers.optimizers, cameras, start)
        return optimizers

    def train(self) -> None:
        if self._start_step >= self.config.max_num_iterations:
            raise InputError(
                f"The checkpoint has done {self._start_step:,} steps, and --max-num-iterations, the length "
                f"of the whole run, is {self.config.max_num_iterations:,}. Raise it to train on."
            )
        super().train()

    def train_iteration(self, step: int) -> Any:
        # nerfstudio 1.1.5 would add max_num_iterations to a resumed run, past the schedule and the average.
        if step + 1 == self.config.max_num_iterations:
            self.stop_training = True
        return super().train_iteration(step)

    def save_checkpoint(self, step: int) -> None:
        # nerfstudio's schedulers give NumPy rates, which torch.load refuses from torch 2.6 on.
        for scheduler in self.optimizers.schedulers.values():
            for group in scheduler.optimizer.param_groups:
                group["lr"] = float(group["lr"])
            scheduler._last_lr = list(map(float, scheduler.get_last_lr()))
        super().save_checkpoint(min(step, self.config.max_num_iterations - 1))  # the loop stops one step late
