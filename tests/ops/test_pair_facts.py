"""The facts of pairs at exact times: by definition, by the reference, and never from a later link."""

import math

import pytest
import torch

from dyood import InputError
from dyood.ops import native
from dyood.ops.pair_facts import EventIndex, pair_facts

SCALES = torch.logspace(0, 2, 6, dtype=torch.float64)


def random_links(nodes, count, moments):
    source = (torch.rand(count) ** 2 * nodes).long()
    target = (source + 1 + torch.randint(nodes - 1, (count,))) % nodes
    return torch.stack([source, target]), 1e9 + torch.randint(moments, (count,)).double()


def described(links, time, nodes, directed, pairs, now, device, *limits):
    index = EventIndex.of(links.to(device), time.to(device), nodes, SCALES, directed)
    return [each.cpu() for each in pair_facts(index, pairs.to(device), now.to(device), *limits)]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("nodes", "count", "limits"), [(9, 0, ()), (12, 150, (3, 7)), (90, 1500, (64, 500))])
def test_kernels_match_the_reference(kernel_device, monkeypatch, directed, nodes, count, limits):
    links, time = random_links(nodes, count, 40)
    pairs, now = random_links(nodes + 1, 40, 45)
    pairs[0, :10], now[:10] = 0, 1e9 + 39
    found = described(links, time, nodes + 1, directed, pairs, now, kernel_device, *limits)
    monkeypatch.setattr(native, "has_kernels", lambda tensor: False)
    expected = described(links, time, nodes + 1, directed, pairs, now, kernel_device, *limits)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_facts_of_a_small_graph():
    links, time = torch.tensor([[0, 0, 0, 2, 2, 3, 0], [1, 1, 2, 1, 3, 1, 1]]), torch.tensor([1.0, 3, 4, 5, 6, 7, 8])
    facts, _ = described(links, time, 4, False, torch.tensor([[0], [1]]), torch.tensor([8.0]), "cpu")
    decayed = [math.exp(-7 / scale) + math.exp(-5 / scale) for scale in SCALES.tolist()]
    assert facts[0, :10].tolist() == pytest.approx([1, 2, 5, 7, *decayed])
    assert facts[0, 30:38].tolist() == [7, 2, 2, 0, 7, 3, 3, 0]
    # By rank: 0-2-1, and then 0-2-3-1, 0-1-3-1 and 0-1-2-1.
    assert facts[0, [41, 45]].tolist() == pytest.approx([1 / 2, 1 + 1 / 2 + 1 / 8])


@pytest.mark.parametrize("directed", [False, True])
def test_only_earlier_links_count_in_any_order(device_kind, directed):
    links, time = random_links(15, 400, 20)
    pairs, now = random_links(15, 30, 1)[0], torch.full((30,), 1e9 + 12, dtype=torch.float64)
    earlier = (time < now[0]).nonzero().flatten().flip(0)
    whole, _ = described(links, time, 15, directed, pairs, now, device_kind, 4, 16)
    past, _ = described(links[:, earlier], time[earlier], 15, directed, pairs, now, device_kind, 4, 16)
    assert torch.equal(whole, past)


def test_bad_arguments_are_refused():
    links, time = random_links(5, 9, 4)
    index = EventIndex.of(links, time, 5, SCALES)
    with pytest.raises(InputError, match="pairs"):
        pair_facts(index, links + 5, time)
    with pytest.raises(InputError, match="at most 64"):
        pair_facts(index, links, time, most_partners=65)
    with pytest.raises(InputError, match="finite"):
        EventIndex.of(links, time * torch.nan, 5, SCALES)
