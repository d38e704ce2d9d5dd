import csv
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from method_checks import REAL_DATA

from dyood.data import Dataset, DynamicGraph, States
from dyood.data.datasets import DATASET_NAMES, catalog, collab, load_dataset
from dyood.errors import InputError

pytestmark = pytest.mark.usefixtures("command_line_wording")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "dyood"


def inputs_at(graph, time):
    nodes = torch.arange(graph.num_nodes)
    return graph.inputs(States(nodes, torch.full_like(nodes, time)))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="no data set 'colab'.*collab-past-only"):
        load_dataset("colab")


@pytest.mark.parametrize("name", [name for name in DATASET_NAMES if not name.startswith("demo")])
def test_a_missing_file_says_where_to_get_it(name, tmp_path):
    with pytest.raises(InputError, match="has no file .* https://.*--data-dir"):
        load_dataset(name, tmp_path)


@pytest.mark.parametrize("name", ["demo", "demo-nodes"])
def test_demos_are_the_same_every_time_and_take_another_split(name):
    first, second = load_dataset(name), load_dataset(name, split="6,2,4")
    assert torch.equal(first.graph.keys, second.graph.keys)
    assert torch.equal(first.graph.features.values, second.graph.features.values)
    assert (first.split.test, second.split.test) == (range(9, 12), range(8, 12))


def test_the_demo_trend_stops_predicting_links():
    dataset = load_dataset("demo")

    def likeness(graph, time):
        product = inputs_at(graph, time - 1)[graph.links(time)].prod(dim=0)
        return product[:, :8].mean(), product[:, 8:].mean()

    before, after, held_out = likeness(dataset.graph, 8), likeness(dataset.graph, 9), likeness(dataset.shifted, 8)
    assert min(before[0], after[0], held_out[0]) > 0.6
    assert before[1] > max(after[1], held_out[1]) + 0.4


def write_collab(folder, late_words="late words", extra=""):
    folder.mkdir(exist_ok=True)
    for index, field in enumerate(collab.FIELDS):
        lines = [
            f"V\tTitle\tAda,Author {index}\t{year}\t{late_words if year >= 2000 else 'early words'} on {field} {year}\n"
            for year in collab.YEARS
        ]
        (folder / f"{field}.txt").write_text("".join(lines) + extra * (field == "Theory"), encoding="utf-8")
    return folder


def test_collab_reads_the_published_quirks(tmp_path):
    quirks = (
        'STOC\t"Counting is \\\tP-Complete"\tBo,Cy\t1991\n'
        'FOCS\t"Results for \tSAT"\tBo,Dé\t2003#"An abstract"\n'
        "SODA\tNo author\t\t1995\tAn abstract\n"
    )
    dataset = load_dataset("collab-all-years", write_collab(tmp_path / "raw", extra=quirks))
    assert list(dataset.graph.node_ids) == ["Ada", *(f"Author {index}" for index in range(5)), "Bo", "Cy", "Dé"]
    assert (dataset.graph.num_links, dataset.shifted.num_links) == (4 * 16 + 2, 16)
    assert dataset.snapshot_names[dataset.split.test.start] == "2001"
    assert "see the future" in dataset.summary()


def test_collab_names_a_bad_line(tmp_path):
    with pytest.raises(InputError, match=r"Theory\.txt.*line 17"):
        load_dataset("collab-past-only", write_collab(tmp_path / "raw", extra="V\tTitle\tAda\t2012\tText\n"))


@pytest.mark.parametrize(("name", "blind"), [("collab-past-only", True), ("collab-all-years", False)])
def test_only_past_only_features_ignore_later_papers(name, blind, tmp_path):
    graph = load_dataset(name, write_collab(tmp_path / "a")).graph
    other = load_dataset(name, write_collab(tmp_path / "b", late_words="early early words")).graph
    assert all(torch.equal(inputs_at(graph, time), inputs_at(other, time)) == blind for time in range(10))
    assert not torch.equal(inputs_at(graph, 10), inputs_at(other, 10))


def test_word_vectors_follow_the_chosen_split(tmp_path):
    later = "V\tTitle\tAda,Zed\t1997\tearly early words\n"
    graph = load_dataset("collab-past-only", write_collab(tmp_path / "a"), split="7,1,8").graph
    other = load_dataset("collab-past-only", write_collab(tmp_path / "b", extra=later), split="7,1,8").graph
    assert torch.equal(inputs_at(graph, 6), inputs_at(other, 6)[:-1])
    assert inputs_at(other, 6)[-1].isnan().all() and inputs_at(other, 7)[-1].isfinite().all()


def test_features_are_running_means():
    vectors = torch.tensor([1.0, 3.0, torch.nan, 8.0, 5.0])[:, None].expand(-1, 32)
    features = collab._running_means(torch.tensor([0, 0, 0, 0, 1]), torch.tensor([0, 0, 2, 4, 4]), vectors)
    assert features.at(torch.tensor([0, 0, 0, 1]), torch.tensor([0, 3, 4, 9]))[:, 0].tolist() == [2, 2, 4, 5]


def test_the_cache_spares_gensim_and_survives_damage(tmp_path, cache, monkeypatch):
    raw = write_collab(tmp_path / "raw")
    fresh = load_dataset("collab-all-years", raw).graph.features.values
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    assert torch.equal(load_dataset("collab-all-years", raw).graph.features.values, fresh)
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    assert torch.equal(load_dataset("collab-all-years", raw).graph.features.values, fresh)
    with pytest.raises(InputError, match="pip install gensim"):
        load_dataset("collab-past-only", raw)
    assert len(list(raw.iterdir())) == len(collab.FIELDS)


def test_an_unwritable_cache_only_warns(tmp_path, cache):
    cache.parent.write_text("a file in the folder's place")
    with pytest.warns(UserWarning, match="cannot cache"):
        assert load_dataset("collab-all-years", write_collab(tmp_path / "raw")).graph.num_links == 64


@pytest.mark.skipif(not (REAL_DATA / "collab-raw").is_dir(), reason="needs the published COLLAB files")
def test_the_published_collab_has_the_links_of_its_table(monkeypatch):
    monkeypatch.setattr(collab, "_paper_vectors", lambda abstracts, _: torch.zeros(len(abstracts), 32))
    graph = load_dataset("collab-all-years", REAL_DATA / "collab-raw").whole_graph()
    ids, links = graph.node_ids, zip(*graph.edge_index.tolist(), graph.edge_time.tolist(), strict=True)
    with (REAL_DATA / "collab/edges.csv").open(encoding="utf-8") as file:
        expected = {(*sorted((row["source"], row["target"])), int(row["year"])) for row in csv.DictReader(file)}
    assert {(ids[u], ids[v], 1990 + time) for u, v, time in links} == expected


def released_links(length, num_nodes=4000):
    def part(source):
        links = [torch.tensor([[source, 3980 + time % 9], [3980 + time % 9, source]]) for time in range(length)]
        negatives = [torch.tensor([[source], [3999 - time % 9]]) for time in range(length)]
        links[0] = negatives[0] = torch.empty(0)
        return {"edge_index_list": links, "pedges": list(links), "nedges": negatives}

    return {"x": torch.ones(num_nodes, 32), "train": part(0), "test": part(1)}


@pytest.mark.parametrize(
    ("name", "file", "sizes"),
    [("collab-released", "collab", [10, 1, 5]), ("yelp", "yelp", [15, 1, 8]), ("act", "act", [20, 2, 8])],
)
def test_released_link_files(name, file, sizes, tmp_path):
    torch.save(released_links(sum(sizes)), tmp_path / file)
    dataset = load_dataset(name, tmp_path)
    assert [len(part) for part in dataset.split] == sizes
    assert dataset.graph.num_sources == (3972 if name == "yelp" else None)
    assert (dataset.graph.links(2).tolist(), dataset.shifted.links(2).tolist()) == ([[0], [3982]], [[1], [3982]])
    assert dataset.negatives["shifted"][2].tolist() == [[1], [3997]]
    assert dataset.negatives["graph"][0].shape == (2, 0)
    assert "pedges" not in dataset.summary()
    assert ("The published data has" in dataset.summary()) == (name != "act")


def test_yelps_negatives_have_their_ends_in_the_order_of_its_links(tmp_path):
    data = released_links(24)
    for part in ("train", "test"):
        data[part]["nedges"][2] = torch.tensor([[5, 3990], [3991, 6]])
    torch.save(data, tmp_path / "yelp")
    for negatives in load_dataset("yelp", tmp_path).negatives.values():
        assert negatives[2].tolist() == [[5, 6], [3991, 3990]]


@pytest.mark.parametrize(("papers", "noted"), [(168_667, False), (168_195, True)])
def test_arxivs_size_is_noted_only_if_it_is_not_the_real_files(papers, noted, monkeypatch):
    graph = DynamicGraph(torch.tensor([[0], [1]]), torch.tensor([0]), num_nodes=papers, num_snapshots=20)
    entry = catalog._CATALOG["ogbn-arxiv"]._replace(load=lambda _, split: Dataset(graph, split))
    monkeypatch.setitem(catalog._CATALOG, "ogbn-arxiv", entry)
    assert bool(load_dataset("ogbn-arxiv").notes) == noted


def test_released_synthetic_files_have_changing_features_and_no_hold_out(tmp_path):
    data = released_links(16)
    data |= {"x": torch.arange(16.0)[:, None, None].expand(16, 4000, 2), "test": data["train"]}
    data["train"]["pedges"][3] = torch.tensor([[5], [6]])
    torch.save(data, tmp_path / "collab_06")
    dataset = load_dataset("synthetic-0.6", tmp_path)
    assert dataset.shifted is None and list(dataset.negatives) == ["graph"]
    assert (inputs_at(dataset.graph, 7) == 7).all()
    assert "pedges differ" in dataset.summary()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (released_links(29), "expected 30 snapshots, got 29"),
        (released_links(30, num_nodes=3990), "nedges must lie in"),
        ({"x": torch.ones(3, 2)}, "KeyError: 'train'"),
        ([1, 2], "TypeError"),
    ],
)
def test_a_released_file_of_another_layout(data, cause, tmp_path):
    torch.save(data, tmp_path / "act")
    with pytest.raises(InputError, match=f"should hold.*{cause}"):
        load_dataset("act", tmp_path)


@pytest.mark.parametrize("content", [b"", b"<!doctype html>", b"version https://git-lfs", b"PK\x03\x04 cut short"])
def test_a_failed_download(content, tmp_path):
    (tmp_path / "yelp").write_bytes(content)
    with pytest.raises(InputError, match="download"):
        load_dataset("yelp", tmp_path)


def test_loading_runs_no_code(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"x": MakesAFile()}, tmp_path / "yelp")
    with pytest.raises(InputError, match="could run code"):
        load_dataset("yelp", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("as_indices", [False, True])
def test_aminer(as_indices, tmp_path):
    year = torch.arange(34) // 2
    masks = [(year == time).nonzero()[:, 0] if as_indices else year == time for time in range(17)]
    links = [torch.tensor([[2 * time + 1], [0]]) for time in range(17)]
    data = {"x": torch.ones(34, 128), "y": torch.arange(34)[:, None] % 3, "edge_index": links, "node_masks": masks}
    torch.save(data, tmp_path / "processed_data_128.pt")
    dataset = load_dataset("aminer", tmp_path)
    labels = dataset.graph.labels
    assert dataset.task == "node" and dataset.snapshot_names[dataset.split.test.start] == "2015"
    assert torch.equal(labels.time, year) and torch.equal(labels.target, labels.node % 3)


def test_arxiv_dates_a_citation_by_its_later_paper(tmp_path):
    files = {
        "edge": [[1, 0], [2, 1], [2, 3]],
        "node-feat": [[0.5, 0], [1.5, 0], [2.5, 0], [3.5, 0]],
        "node-label": [0, 1, 2, 1],
        "node_year": [1999, 2001, 2012, 2020],
    }
    for name, rows in files.items():
        np.savetxt(tmp_path / f"{name}.csv.gz", rows, fmt="%g", delimiter=",")
    dataset = load_dataset("ogbn-arxiv", tmp_path)
    graph = dataset.graph
    assert list(graph.node_ids) == ["1", "2", "3"] and inputs_at(graph, 19)[:, 0].tolist() == [1.5, 2.5, 3.5]
    assert (graph.edge_index.tolist(), graph.edge_time.tolist()) == ([[1, 1], [0, 2]], [11, 19])
    assert (graph.labels.time.tolist(), graph.labels.target.tolist()) == ([0, 11, 19], [1, 2, 1])
    assert [dataset.snapshot_names[part.start] for part in dataset.split] == ["2001", "2012", "2015"]
