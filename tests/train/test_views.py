import threading
import weakref
from dataclasses import replace

import torch

from splat_densify.data import dataset as dataset_module
from splat_densify.method import Stride
from splat_densify.train import views
from tests.train.runs import finish, trainer_for


def test_streaming_gives_the_same_model_as_keeping_the_photos(dataset, monkeypatch):
    kept = finish(trainer_for(dataset))
    monkeypatch.setattr(views, "_RESIDENT_PIXELS", 0)
    assert torch.equal(finish(trainer_for(dataset)).params["means"], kept.params["means"])


def test_five_thousand_photos_are_read_ahead_in_bounded_memory_and_still_densify(dataset, monkeypatch):
    monkeypatch.setattr(views, "_RESIDENT_PIXELS", 100_000)
    monkeypatch.setattr(dataset_module, "CACHE_BYTES", 0)
    alive, readers, load_view = [], set(), views.load_view

    def watched(*args, **options):
        view = load_view(*args, **options)
        alive.append(weakref.ref(view))
        readers.add(threading.current_thread())
        return view

    monkeypatch.setattr(views, "load_view", watched)
    many = replace(dataset, views=(dataset.views * 556)[:5000], train=tuple(range(5000)), test=())
    trainer = trainer_for(many, steps=60)
    trainer.views.preload(range(60))
    while not trainer.done:
        trainer.step()
        assert sum(view() is not None for view in list(alive)) <= 8
    assert 60 <= len(alive) <= 64
    assert threading.current_thread() not in readers
    assert trainer.count == 400


def test_the_trainer_goes_from_small_photos_through_strides_to_whole_ones(dataset, monkeypatch):
    trainer, seen = trainer_for(dataset, tuning={"coarse_until": 0.5, "strided_until": 0.8}), []
    loss = trainer.loss

    def watched(image, alpha, view):
        seen.append((image.shape[1], view.blur))
        return loss(image, alpha, view)

    monkeypatch.setattr(trainer, "loss", watched)
    finish(trainer)
    full = dataset.cameras[0].width
    assert seen == [(full // 2, 0.3)] * 10 + [(full // 2, 0.075)] * 6 + [(full, 0.3)] * 4


def test_a_view_strides_each_of_its_maps(dataset):
    view = trainer_for(dataset).view(0)
    marks = torch.arange(view.height * view.width).view(view.height, view.width)
    names = "valid", "alpha", "importance", "empty", "depth"
    strided = replace(view, **dict.fromkeys(names, marks)).strided(Stride(2, 1, 0))
    assert torch.equal(strided.rgb, view.rgb[::2, 1::2])
    assert all(torch.equal(getattr(strided, name), marks[::2, 1::2]) for name in names)
