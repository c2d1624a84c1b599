import numpy as np
import pytest

from hvbench.config.run import DataConfig
from hvbench.data.digits import Images, load_digits
from hvbench.data.splits import Dataset
from hvbench.errors import UserError
from hvbench.rundir.manifest import DataFacts, FileSize, SplitFacts
from hvbench.training.saving.same_data import add_fingerprints, require_fit_to_score


def facts(features=None, labels=None, fingerprint="rows"):
    files = [FileSize(path="tags.txt", bytes=1)]
    split = SplitFacts(examples=2, bytes=1, files=files, declared_features=features, declared_labels=labels)
    return DataFacts(kind="features", path="data", fingerprint=fingerprint, splits={"train": split, "test": split})


def test_a_fingerprint_never_changes_because_runs_store_it():
    images = Images(np.arange(8, dtype="u1").reshape(2, 2, 2), np.array([3, 7]))
    assert add_fingerprints(Dataset({"test": images}, facts()))[0].startswith("b11373f1dc5ef01d")


def test_a_split_is_not_held_out_of_what_was_trained_on(toy_digits):
    trained = load_digits(DataConfig(path=str(toy_digits))).facts
    for changes in ({"hold_out_one_in": 5}, {"hold_out_one_in": 11}):
        now = load_digits(DataConfig(path=str(toy_digits), **changes)).facts
        with pytest.raises(UserError, match="examples that the run was trained on"):
            require_fit_to_score(trained, now, ["validation"], is_chosen=True)


def test_the_file_that_a_run_was_trained_on_is_not_taken_for_its_test_split():
    with pytest.raises(UserError, match="is no test score"):
        require_fit_to_score(facts(), facts(), ["test"], is_chosen=False)


@pytest.mark.parametrize(
    ("now", "message"),
    [(facts(500, 159), "declares 500 features and 159 labels"), (facts(500, 983, "rows-logarithms"), "logarithms")],
)
def test_other_data_must_mean_the_same_by_its_numbers(now, message):
    require_fit_to_score(facts(500, 983), facts(500, 983, "other rows"), ["test"], is_chosen=True)
    with pytest.raises(UserError, match=message):
        require_fit_to_score(facts(500, 983), now, ["test"], is_chosen=True)
