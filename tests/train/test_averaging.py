import torch

from tests.train.runs import trainer_for


def test_the_trainer_averages_only_after_the_last_round(dataset):
    plain, averaged = (
        trainer_for(dataset, tuning={"average_last": share, "skip_unseen": False}) for share in (0.0, 1.0)
    )
    history = []
    while not plain.done:
        plain.step()
        averaged.step()
        history.append(plain.params["means"].detach().clone())
        if averaged.updates_done == 19:
            torch.testing.assert_close(averaged.params["means"], torch.stack(history[14:]).mean(0))
    assert not torch.equal(averaged.params["means"], history[-1])
