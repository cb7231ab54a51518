import threading
import weakref
from dataclasses import replace

import torch

from splat_densify.data import dataset as dataset_module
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
