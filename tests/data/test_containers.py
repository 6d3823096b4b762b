"""Data frames of any library, parquet, AnnData, files of arrays, and what is not read."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from unbraid.data import (
    InputError,
    Preprocessor,
    as_items,
    read_choices,
    read_comparisons,
    read_items,
    read_labels,
)
from unbraid.data.labels.codes import encode_labels
from unbraid.data.tables.reader import read_table
from unbraid.data.votes.reader import resolve_votes

pl = pytest.importorskip("polars")
anndata = pytest.importorskip("anndata")
FAULTS = Path(__file__).parents[1] / "fixtures" / "faults"
pytestmark = pytest.mark.filterwarnings("error::unbraid.data.InputWarning")


def cells():
    counts = pd.read_csv(FAULTS / "anndata_counts.csv")
    obs = {"type": pd.Categorical(["B", "T"] * 10), "donor": np.repeat(["p", "q"], 10), "name": "x"}
    obs = pd.DataFrame(obs, index=[f"cell{row}" for row in range(20)])
    matrix = scipy.sparse.csr_matrix(counts.to_numpy(np.float32))
    return anndata.AnnData(matrix, obs, pd.DataFrame(index=counts.columns)), counts


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.lazy, pl.DataFrame.to_arrow])
def test_votes_in_another_librarys_frame_keep_their_column_names(convert):
    votes = resolve_votes(convert(pl.read_csv(FAULTS / "polars_votes.csv")), None)
    assert (votes.ids, votes.pairs.tolist()) == (["0", "1", "2"], [[0, 1], [1, 2], [0, 2]])


def test_a_ranker_reads_polars_as_it_reads_pandas(rovae):
    scores = rovae().fit(None, pl.read_csv(FAULTS / "polars_votes.csv")).scores()["score"]
    assert list(scores.sort_values(ascending=False).index) == ["0", "1", "2"]


def test_a_classifier_matches_the_columns_of_polars_by_name(diva):
    table = pl.read_csv(FAULTS / "polars_items.csv")
    classifier = diva(max_steps=40).fit(table["u", "v"], table["label"])
    expected = classifier.predict_proba(table["u", "v"].to_pandas())
    np.testing.assert_array_equal(classifier.predict_proba(table["v", "u"]), expected)
    assert classifier.score(table["v", "u"], table["label"]) > 0.9
    with pytest.raises(InputError, match="y is also the column 'label'"):
        diva().fit(table, table["label"].alias("other"))


def test_polars_keeps_ids_categories_and_long_integers(tmp_path):
    site = pl.Series(["1", "2"], dtype=pl.Categorical)
    items = as_items(pl.DataFrame({"id": ["b", "a"], "x": [1, None], "site": site}))
    assert (items.ids, Preprocessor.fit(items).feature_names) == (["b", "a"], ["x", "site=1", "site=2"])
    assert as_items(pl.Series(["good film", "bad film"])).texts("text").tolist() == ["good film", "bad film"]
    assert encode_labels(pl.Series(["high", None], dtype=pl.Enum(["low", "high"])), 2)[0].tolist() == [0, -1]
    table = pl.DataFrame({"id": [2**60 + 1, None], "label": ["a", "b"]})
    table.write_parquet(tmp_path / "t.parquet")
    for source in (table, tmp_path / "t.parquet"):
        assert read_table(source).cells("id").tolist() == [str(2**60 + 1), ""]
    assert read_labels(pl.DataFrame({"label": ["a", None, "b"]})).y.tolist() == ["a", None, "b"]
    assert len(read_choices(pl.read_csv(FAULTS / "best_worst.csv"))) == 2


def test_parquet_gives_votes_and_the_features_of_its_frame(tmp_path):
    votes = read_comparisons(FAULTS / "votes.parquet").to_frame()
    assert votes[["winner", "loser"]].to_numpy().tolist() == [["elm", "fir"], ["fir", "oak"]]
    frame = pd.DataFrame({"x": [1.234, 1e-9, np.nan], "c": ["u", "v", "u"]}, index=["007", "NA", "b"])
    frame.to_parquet(tmp_path / "t.parquet")
    items = read_items(tmp_path / "t.parquet")
    assert (items.ids, items.columns) == (list(frame.index), ["x", "c"])
    np.testing.assert_array_equal(items.numbers("x"), frame["x"])
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "t.parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged parquet"):
        read_table(tmp_path / "cut.parquet")


@pytest.mark.parametrize("load", [Path, pd.read_parquet, pl.read_parquet, pq.read_table])
def test_a_shuffled_index_holds_the_ids_in_every_container(load):
    expected = pd.read_parquet(FAULTS / "shuffled_index.parquet")
    for read in (read_items, as_items):
        items = read(load(FAULTS / "shuffled_index.parquet"))
        assert (items.ids, items.columns) == (["2", "0", "3", "1"], list(expected.columns))


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, 8), pd.Index([7, 5, 6]), pd.Index([7, 5, 9], name="mouse")]
)
def test_parquet_keeps_any_index_and_categories_of_integers(index, tmp_path):
    frame = pd.DataFrame({"site": pd.Categorical([1, 2, 1]), "label": [0, 1, 1]}, index=index)
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.parquet", pa.Table.from_pandas(frame)):
        items = read_items(source, exclude="label")
        assert items.ids == read_labels(source).ids == [str(name) for name in index]
        assert Preprocessor.fit(items).feature_names == ["site=1", "site=2"]


def test_long_ids_beside_a_null_keep_their_digits(tmp_path):
    a, b = 2**60 + 1, 2**60 + 2
    columns = {"pair": [[a, b], [a, None]], "won": [{"id": a}, {"id": None}]}
    table = pl.DataFrame(columns | {"hash": pl.Series([2**64 - 1, None], dtype=pl.UInt64)})
    table.write_parquet(tmp_path / "t.parquet")
    for source in (table, table.to_arrow(), tmp_path / "t.parquet"):
        found = read_table(source, fields=["pair.0", "pair.1", "won.id"])
        assert found.grid.tolist() == [[str(2**64 - 1), str(a), str(b), str(a)], ["", str(a), "", ""]]


def test_read_items_takes_what_is_in_memory():
    frame = pd.DataFrame({"PC1": [0.13, 0.1, 1.3], "PC2": [-0.13, -0.54, 0.95], "donor": ["A", "A", "B"]})
    items = read_items(frame)
    assert (items.ids, items.columns) == (["0", "1", "2"], list(frame))
    assert items.numbers("PC2").tolist() == frame["PC2"].tolist()
    assert read_items(frame, exclude="donor").columns == ["PC1", "PC2"]
    assert read_items(frame.set_index(["donor", "PC1"])).columns == ["PC2"]
    assert read_items(cells()[0]).ids == list(cells()[0].obs_names)
    with pytest.raises(InputError, match="exclude does not apply to items of the type AnnData"):
        read_items(cells()[0], exclude="g1")


def test_text_in_a_frame_is_read_as_in_a_file():
    assert as_items(pd.DataFrame({"x": ["1,5", "1.234,5"]})).numbers("x").tolist() == [1.5, 1234.5]
    with pytest.raises(InputError, match="holds lists"):
        Preprocessor.fit(pd.DataFrame({"x": [[1, 5], [2, 5]]}))


def test_a_vector_in_each_cell_is_neither_an_id_nor_a_text(tmp_path):
    frame = pd.DataFrame({"embedding": list(np.random.default_rng(0).normal(size=(3, 8))), "x": [0.5, 1, 2]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    for name in ("t.parquet", "t.csv"):
        with pytest.raises(InputError, match="in column 'embedding' is a list"):
            Preprocessor.fit(tmp_path / name)


def test_an_anndata_file_with_only_layers_says_so(tmp_path):
    data, counts = cells()
    anndata.AnnData(None, data.obs, data.var, layers={"raw": counts.to_numpy()}).write_h5ad(
        tmp_path / "a.h5ad"
    )
    with pytest.raises(InputError, match=r"no matrix X.*layers"):
        read_items(tmp_path / "a.h5ad")
    assert len(read_labels(tmp_path / "a.h5ad", label="type")) == 20


def test_anndata_keeps_its_names_in_memory_and_on_disk(tmp_path):
    data, counts = cells()
    data.write_h5ad(tmp_path / "sparse.h5ad")
    anndata.AnnData(data.X.toarray(), data.obs, data.var).write_h5ad(tmp_path / "dense.h5ad")
    for source in (data, tmp_path / "sparse.h5ad", tmp_path / "dense.h5ad"):
        items = as_items(source)
        assert (items.ids, items.columns) == (list(data.obs_names), list(counts.columns))
        assert items.numbers("g1").tolist() == counts["g1"].tolist()
        y, domains = read_labels(source, label="type", domain="donor").align(items.ids[::-1])
        assert (y[0], domains[0]) == ("T", "q")
    data.write_h5ad(tmp_path / "sparse.h5ad")  # which fails while the file is open
    assert as_items(data[5:7]).ids == list(as_items(data).take([5, 6]).obs.index) == ["cell5", "cell6"]


def test_a_classifier_takes_the_columns_of_obs_by_name(diva):
    data, counts = cells()
    named = diva().fit(data, "type", "donor")
    plain = diva().fit(counts.astype(np.float32), data.obs["type"].to_numpy(), data.obs["donor"].to_numpy())
    assert (list(named.classes_), list(named.domains_)) == (["B", "T"], ["p", "q"])
    np.testing.assert_allclose(named.predict_proba(data[:, ::-1]), plain.predict_proba(counts), atol=1e-6)
    with pytest.raises(InputError, match="Did you mean 'type'"):
        diva().fit(data, "typ")
    with pytest.raises(InputError, match="another order"):
        diva().fit(data, data.obs["type"][::-1])


def test_a_sparse_matrix_is_refused_before_it_fills_the_memory():
    with pytest.raises(InputError, match="when dense"):
        as_items(scipy.sparse.csr_matrix((100_000, 100_000)))


class Endless:
    """Like many containers, it gives another of its kind for any row."""

    def __init__(self):
        self.reads = 0

    def __len__(self):
        return 1000

    def __getitem__(self, row):
        self.reads += 1
        assert self.reads < 20
        return self


@pytest.mark.parametrize("read", [as_items, lambda X: as_items([X]), lambda X: resolve_votes(X, None)])
def test_an_unknown_container_is_refused_without_being_walked(read):
    with pytest.raises(InputError, match="Endless, which is not read"):
        read(Endless())


def test_repeated_ids_are_allowed_on_request():
    frame = pd.DataFrame({"x": [1.0, 2.0], "t": ["p q", "r s"]}, index=["a", "b"]).loc[["a", "b", "a"]]
    for X in (frame, frame["t"]):
        assert as_items(X, allow_repeats=True).ids == ["a", "b", "a"]
        with pytest.raises(InputError, match="already used"):
            as_items(X)


def test_labels_come_from_the_arrays_of_a_file(tmp_path):
    y = read_labels(FAULTS / "images_and_labels.npz", label="train_labels").y
    assert y.tolist() == np.load(FAULTS / "images_and_labels.npz")["train_labels"].ravel().tolist()
    np.savez(tmp_path / "a.npz", X=np.ones((2, 3)), y=["u", "v"], site=[4, 5], ids=["b", "a"])
    assert [a.tolist() for a in read_labels(tmp_path / "a.npz").align(["a", "b"])] == [["v", "u"], [5, 4]]
    np.save(tmp_path / "y.npy", [1, 0])
    assert read_labels(tmp_path / "y.npy").y.tolist() == [1, 0]
    np.savez(tmp_path / "b.npz", train=[0, 1, 1], test=[1, 0])
    assert read_labels(tmp_path / "b.npz", label="test").y.tolist() == [1, 0]
    with pytest.raises(InputError, match=r"'train', 'test'.*label="):
        read_labels(tmp_path / "b.npz")
    with pytest.raises(InputError, match=r"'X' has the shape \(2, 3\)"):
        read_labels(tmp_path / "a.npz", label="X")


@pytest.mark.parametrize("read", [read_items, read_labels, read_choices, read_comparisons])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("games.pgn", "chess games.*read_headers"),
        ("counts.mtx", "Matrix Market.*mmread"),
        ("rankings.soc", "PrefLib.*best to worst"),
        ("rankings.xml", "XML.*read_xml"),
        ("words.svmlight", "SVMlight.*load_svmlight_file"),
        ("cells.h5", "HDF5.*h5py"),
        ("scan.DCM", "DICOM.*pydicom"),
        ("brain.nii.gz", "NIfTI.*nibabel"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_a_way_to_convert_it(read, name, message, tmp_path):
    path = FAULTS / name
    if not path.exists():
        path = tmp_path / name
        path.write_bytes(gzip.compress(b"\0\1"))
    with pytest.raises(InputError, match=message):
        read(path)
    if path.parent == tmp_path:
        with pytest.raises(InputError, match=message):
            read_items(tmp_path)
