import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hvbench.config.run import BatchConfig
from hvbench.data.batching import BatchStream


class Numbered:
    """Example i is the number i, and has 1 to 13 target tokens."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def loss_terms(self, indices):
        return indices * 7 % 13 + 1

    def batch(self, indices):
        return {"ids": indices}


def ids_of(inputs):
    return [int(number) for batch in inputs.passes for number in batch["ids"]]


@given(
    st.integers(1, 300), st.integers(1, 5), st.integers(1, 3), st.sampled_from(["size", "tokens"]), st.integers(0, 999)
)
def test_ranks_share_out_exactly_the_batch_of_one_rank(examples, ranks, accumulation, unit, position):
    split, config = Numbered(examples), BatchConfig(**{unit: 20}, accumulation=accumulation)
    shares = [BatchStream(split, config, 3, rank, ranks).at(position) for rank in range(ranks)]
    whole = BatchStream(split, BatchConfig(**{unit: 20 * ranks * accumulation}), 3, 0, 1).at(position)
    assert sorted(number for share in shares for number in ids_of(share)) == sorted(ids_of(whole))
    assert sum(share.loss_terms for share in shares) == whole.loss_terms == shares[0].global_loss_terms
    assert all(len(batch["ids"]) for share in shares for batch in share.passes)


def test_on_cpus_a_large_batch_becomes_passes_of_similar_length():
    split, config = Numbered(1300), BatchConfig(size=1300, cpu_pass_tokens=1024)
    on_cpu, on_gpu = (BatchStream(split, config, 1, 0, 1, on_cpu).at(0) for on_cpu in (True, False))
    assert (on_cpu.loss_terms, len(on_cpu.passes), len(on_gpu.passes)) == (9100, 9, 1)
    assert ids_of(on_cpu) == ids_of(on_gpu)
    assert max(np.ptp(split.loss_terms(batch["ids"])) for batch in on_cpu.passes) <= 2


def test_no_rank_and_no_pass_on_a_gpu_gets_the_longer_sentences():
    split, config = Numbered(1300), BatchConfig(tokens=100, accumulation=2)
    shares = [list(itertools.islice(BatchStream(split, config, 1, r, 2, False).steps_from(0), 50)) for r in (0, 1)]
    terms = [[sum(split.loss_terms(s.passes[n]["ids"]).sum() for s in steps) for n in (0, 1)] for steps in shares]
    assert np.ptp(terms) < 0.03 * np.mean(terms)


def test_each_epoch_has_every_example_once_in_a_new_order():
    stream = BatchStream(Numbered(101), BatchConfig(size=4), 1, 0, 3)
    seen = np.concatenate([stream.global_indices(position) for position in range(0, 204, 12)])
    first, second = seen[:101].tolist(), seen[101:202].tolist()
    assert sorted(first) == sorted(second) == list(range(101))
    assert first != second


def test_the_order_never_changes_because_stored_runs_resume_into_it():
    assert BatchStream(Numbered(10), BatchConfig(size=12), 1, 0, 1).global_indices(0).tolist() == [
        2,
        9,
        8,
        3,
        6,
        7,
        1,
        4,
        0,
        5,
        0,
        6,
    ]


def test_a_token_batch_is_as_full_as_it_can_be_and_a_tiny_one_still_feeds_every_rank():
    assert (
        20_000 - 13 < BatchStream(Numbered(50), BatchConfig(tokens=10_000), 1, 0, 2).at(0).global_loss_terms <= 20_000
    )
    assert [BatchStream(Numbered(50), BatchConfig(tokens=1), 1, rank, 3).at(0).examples for rank in range(3)] == [
        1,
        1,
        1,
    ]
