"""The method's defaults. Outside the model and the Gaussians' optimisers, they are splatfacto's."""

from typing import Any

from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.engine.optimizers import AdamOptimizerConfig
from nerfstudio.engine.schedulers import ExponentialDecaySchedulerConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.pipelines.base_pipeline import VanillaPipelineConfig
from nerfstudio.plugins.types import MethodSpecification

from splat_densify.nerfstudio.model import ScoreModelConfig
from splat_densify.nerfstudio.trainer import ScoreTrainer

_STEPS = 30_000


def specification() -> MethodSpecification:
    photos = FullImageDatamanagerConfig(
        dataparser=NerfstudioDataParserConfig(load_3D_points=True), cache_images_type="uint8"
    )
    config = TrainerConfig(
        _target=ScoreTrainer,
        method_name="splatfacto-score",
        max_num_iterations=_STEPS,
        steps_per_save=2000,
        steps_per_eval_batch=0,
        steps_per_eval_image=100,
        steps_per_eval_all_images=1000,
        pipeline=VanillaPipelineConfig(datamanager=photos, model=ScoreModelConfig()),
        optimizers={"camera_opt": _adam(1e-4, 5e-7), "bilateral_grid": _adam(2e-3, 1e-4)},
        viewer=ViewerConfig(num_rays_per_chunk=2**15),
        vis="viewer",
    )
    return MethodSpecification(config, "Splatfacto with score-scaled densification to a budget of Gaussians.")


def _adam(first: float, last: float) -> dict[str, Any]:
    decay = ExponentialDecaySchedulerConfig(
        lr_final=last, max_steps=_STEPS, warmup_steps=1000, lr_pre_warmup=0
    )
    return {"optimizer": AdamOptimizerConfig(lr=first, eps=1e-15), "scheduler": decay}
