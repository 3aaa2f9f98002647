"""A data scientist's results: fitted estimators, and a notebook that needs no glue."""

import warnings

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel
from sklearn.base import clone
from sklearn.utils import all_estimators
from sklearn.utils._test_common.instance_generator import _construct_instances

from tests.kit import Tally

pytestmark = pytest.mark.usefixtures("here")

BUILDS = Tally()
_DRAWS = np.random.RandomState(0)
X, Y = _DRAWS.rand(30, 4) + 0.1, np.arange(30) % 2
TEXTS = ["a small text", "another small text", "one more"] * 10
INPUTS = [
    (X, Y),
    (X, Y + 1.0),
    (X, np.c_[Y, 1 - Y]),
    (X[:, 0], Y),
    (X @ X.T, Y),
    (TEXTS, Y),
    ([{"a": 1.0}] * 30, Y),
    (Y,),
    ([[1], [1, 2]],),
]
USES = ("predict", "transform", "score_samples", "mahalanobis")


def fit(estimator, data):
    BUILDS.append(type(estimator).__name__)
    return clone(estimator).fit(*data)


def seeded(function, *arguments):
    np.random.seed(0)
    return function(*arguments)


def outcome(model, data):
    """What it predicts, or else what it has learnt."""
    for name in USES:
        if hasattr(model, name):
            found = seeded(getattr(model, name), data[0])
            return found.toarray() if hasattr(found, "toarray") else found
    return {k: each for k, each in vars(model).items() if isinstance(each, np.ndarray | float)}


def assert_close(one, other, name):
    """BLAS rounds by where its operands lie in memory."""
    if isinstance(one, np.ndarray) and one.dtype.kind == "f":
        np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-9, err_msg=name)
    else:
        np.testing.assert_equal(one, other, name)


def fitting_data(estimator):
    for data in INPUTS:
        try:
            outcome(clone(estimator).fit(*data), data)
        except Exception:
            continue
        return data
    return None


def test_scikit_learns_estimators_come_back_and_predict_the_same(store, caplog):
    cached, fitted, rebuilt = store.cached(fit), [], []
    keyed = store.cached("next")(lambda model: type(model).__name__)
    with warnings.catch_warnings(action="ignore"):
        for name, kind in all_estimators():
            try:
                estimator = next(_construct_instances(kind))
            except BaseException:  # it has no default instance, and says so by a skip
                continue
            if data := fitting_data(estimator):
                built, found = (seeded(cached, estimator, data) for _ in range(2))
                assert type(found) is kind and found is not built
                rebuilt += [name] * (BUILDS.count(name) > 1)
                assert_close(outcome(found, data), outcome(built, data), name)
                assert keyed(found) == name
                fitted.append(name)
    missing = {name for name, _ in all_estimators()} - set(fitted)
    assert len(fitted) >= 205 and not rebuilt, (missing, rebuilt, caplog.text)
    print(f"{len(fitted)} came back; not fitted: {sorted(missing)}")


CELLS = [
    """
    %matplotlib inline
    import casstore, duckdb, matplotlib.pyplot as plt
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC
    """,
    """
    @casstore.cached
    def load(path):
        print("BUILT")
        return duckdb.sql(f"from '{path}'").df()

    frame = load("data.csv")
    frame.loc[frame.x > 20, "x"] = 0
    """,
    """
    @casstore.cached
    def search(frame):
        print("BUILT")
        grid = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 9]}, n_jobs=2)
        return grid.fit(frame[["x"]], frame.y)

    print(search(frame).predict(frame[["x"]]))
    """,
    """
    @casstore.cached
    def draw(frame):
        print("BUILT")
        figure, axes = plt.subplots()
        axes.plot(frame.x)
        return figure, axes

    figure, axes = draw(frame)
    assert axes.figure is figure
    """,
]


def test_a_notebook_is_built_once_across_a_restart(here, monkeypatch):
    monkeypatch.setenv("CASSTORE_DIR", str(here / "store"))
    (here / "data.csv").write_text("x,y\n" + "".join(f"{n},{n // 15}\n" for n in range(30)))
    runs = []
    for _ in range(2):
        manager, client = start_new_kernel(cwd=str(here))
        runs.append(messages := [])
        try:
            for cell in CELLS * 2:
                reply = client.execute_interactive(cell, output_hook=messages.append, timeout=120)
                assert reply["content"]["status"] == "ok", reply["content"]
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)

    def printed(messages, stream):
        return "".join(
            it["content"]["text"] for it in messages if it["content"].get("name") == stream
        )

    assert [printed(each, "stderr") for each in runs] == ["", ""]
    first, again = (printed(each, "stdout") for each in runs)
    assert first.count("BUILT") == 3 and first.replace("BUILT\n", "") == again
    pictures = [
        [it["content"]["data"] for it in each if it["msg_type"] == "display_data"] for each in runs
    ]
    assert [len(each) for each in pictures] == [2, 2] and "image/png" in pictures[1][0]
