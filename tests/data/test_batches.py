import numpy as np
import pytest
import torch

from unbraid import InputError
from unbraid.data.augment import augmentations, mirror, shift, turn
from unbraid.data.batches import PairBatches, RowBatches, Store

CPU = torch.device("cpu")


def numbered(n):
    return Store(np.arange(n, dtype=np.float32)[:, None], CPU)


def mean_weights(batches, n, count):
    total = np.zeros(n)
    for index in range(count):
        batch = batches(index)
        np.add.at(total, batch["x"][:, 0].long(), batch["share"])
    return total / count


def test_pair_batches_weigh_all_items_alike_and_hold_each_once():
    pairs = np.array([[0, 1]] * 6 + [[2, 0], [3, 4]])  # items 5 to 9 are never compared
    batches = PairBatches(numbered(10), pairs, {"vote": np.arange(8)}, {}, size=6, seed=0)
    np.testing.assert_allclose(mean_weights(batches, 10, 4000), 0.1, rtol=0.1)
    batch = batches(3)
    items = batch["x"][:, 0].long()
    assert len(items.unique()) == len(items)
    assert (items[batch["pairs"]].numpy() == pairs[batch["vote"]]).all()


def test_rare_labels_fill_half_a_batch_without_changing_the_mean():
    y = np.where(np.arange(105) < 5, 1, -1)
    batches = RowBatches(numbered(105), y, y * 0, np.arange(105), size=10, seed=0)
    assert batches(0)["labelled"].tolist() == (batches(0)["y"] >= 0).tolist() == [True] * 5 + [False] * 5
    np.testing.assert_allclose(mean_weights(batches, 105, 20), 1 / 105, rtol=1e-5)


def test_no_batch_is_short_and_held_out_rows_never_appear():
    batches = RowBatches(numbered(13), np.zeros(13, int), np.zeros(13, int), np.arange(11), size=5, seed=0)
    rows = torch.stack([batches(index)["x"][:, 0] for index in range(11)])
    assert rows.long().flatten().bincount().tolist() == [5] * 11
    assert torch.equal(batches(2)["x"][:, 0], rows[2])


def test_shifts_move_each_image_on_its_own_by_a_sixteenth_at_most():
    x = torch.zeros(500, 3, 32, 16)
    x[:, :, 10, 8] = 1
    moved = shift(x)
    assert {(row - 10, column - 8) for _, _, row, column in moved.nonzero().tolist()} == {
        (down, right) for down in range(-2, 3) for right in range(-1, 2)
    }
    assert torch.equal(moved[:, 0], moved[:, 2])


@pytest.mark.parametrize(("change", "width", "forms"), [(mirror, 2, 2), (turn, 2, 8), (turn, 3, 4)])
def test_flips_and_turns(change, width, forms):
    x = torch.arange(2.0 * width).view(1, 1, 2, width).expand(300, -1, -1, -1)
    assert len(change(x).unique(dim=0)) == forms


def test_augmentation_can_be_turned_off_and_must_be_known():
    assert augmentations(False) == []
    with pytest.raises(InputError, match="'blur' is unknown"):
        augmentations(["shift", "blur"])


def test_zoom_and_jitter_change_each_image_within_their_reach():
    torch.manual_seed(0)
    square = torch.zeros(200, 3, 32, 32)
    square[..., 8:24, 8:24] = 1
    zoom, jitter = augmentations(["zoom", "jitter"])
    area = zoom(square).sum((1, 2, 3)) / square[0].sum()
    assert 0.75 < area.min() < 0.85 and 1.2 < area.max() < 1.35
    grey = jitter(torch.full((200, 3, 4, 4), 0.5))
    assert 0.2 <= grey.min() < 0.3 and 0.7 < grey.max() <= 0.8
    assert (grey == grey[..., :1, :1]).all()
