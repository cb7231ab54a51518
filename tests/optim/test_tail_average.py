import pytest
import torch

from splat_densify.optim import TailAverage


@pytest.mark.parametrize(("start", "end", "expected"), [(6, 10, 8.5), (10, 10, 10), (0, 1000, 505)])
def test_the_last_update_leaves_the_mean_even_across_a_resumption(start, end, expected, device):
    params = {"x": torch.zeros(2, device=device)}
    average = TailAverage(params, start, end)
    for update in range(1, end + 1):
        params["x"].fill_(update)
        average.after_update(update)
        saved, average = average.state_dict(), TailAverage(params, start, end)
        average.load_state_dict(saved)
    assert params["x"].tolist() == pytest.approx([expected] * 2)


def test_new_rows_begin_the_mean_anew_and_later_updates_are_left_alone():
    params = {}
    average, seen = TailAverage(params, 0, 5), []
    for update in range(1, 8):
        params["x"] = torch.full((1 if update < 3 else 2,), float(update))
        average.after_update(update)
        seen.append(float(params["x"][0]))
    assert seen == [1, 2, 3, 4, 4, 6, 7]
    assert average.state_dict()["means"] == {}
