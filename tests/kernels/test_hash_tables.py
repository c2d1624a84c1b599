import numpy as np
import pytest
import tensorflow as tf

from hvbench.config.networks import Sampling
from hvbench.kernels.factors import Vectors
from hvbench.kernels.hash_tables import HashTables
from tests.support.kernels import KERNELS

NEURONS, WIDTH = 1003, 20
ROWS = np.random.RandomState(0).normal(size=(NEURONS, WIDTH)).astype("f4")


def filled(active=50, hashes=2, tables=12, reservoir=NEURONS, seed=0):
    made = HashTables(KERNELS["compiled"]().ops, Sampling(active, hashes, tables, reservoir), tf.Variable(ROWS))
    made.draw_hashes(np.random.RandomState(0))
    made.fill(np.random.RandomState(seed))
    return made


def plain_buckets(tables, vectors):
    winners = vectors[:, tables.variables["bins"].numpy()].argmax(axis=3)
    return winners @ 8 ** np.arange(winners.shape[2])[::-1]


def content(tables, table, bucket):
    return tables.variables["neurons"].numpy()[table, bucket, : tables.variables["offered"].numpy()[table, bucket]]


def chosen(tables, vectors, labels=None):
    inputs = vectors if isinstance(vectors, Vectors) else Vectors.dense(tf.constant(vectors))
    count = len(inputs.values if inputs.is_dense else inputs.lengths)
    return [own.numpy() for own in tables.choose(inputs, labels, tf.range(count, dtype=tf.int64))]


def test_bins_are_permutations_laid_end_to_end():
    coordinates = filled().variables["bins"].numpy().ravel()
    assert (np.sort(coordinates[: 9 * WIDTH].reshape(9, WIDTH)) == np.arange(WIDTH)).all()


def test_neurons_and_queries_land_in_the_buckets_of_their_winners():
    tables, with_ties = filled(), np.maximum(ROWS[:30] - 1, 0)
    expected = plain_buckets(tables, ROWS)
    for table, bucket in np.ndindex(3, 64):
        assert content(tables, table, bucket).tolist() == np.flatnonzero(expected[:, table] == bucket).tolist()
    assert (chosen(tables, with_ties)[1] == plain_buckets(tables, with_ties)).all()


def test_of_a_sparse_vector_only_what_is_present_takes_part_and_empty_bins_borrow():
    tables = filled(hashes=1, tables=40)
    winners = chosen(tables, Vectors(*map(tf.constant, ([1, 0], [7], [-3.0]))))[1]
    is_there = tables.variables["bins"].numpy()[:, 0] == 7
    own = is_there.any(axis=1)
    assert (winners[0, own] == is_there.argmax(axis=1)[own]).all()
    assert len(set(winners[0, ~own])) > 1
    assert set(winners[0, ~own]) <= set(winners[0, own])
    assert not winners[1].any()


def test_a_full_bucket_keeps_each_neuron_equally_often():
    members = content(filled(hashes=1), 0, 0)
    kept = np.concatenate([content(filled(hashes=1, reservoir=10, seed=seed), 0, 0) for seed in range(100)])
    assert len(kept) == 1000
    assert np.mean(kept <= np.median(members)) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("active", [2, 30, 900])
def test_labels_come_first_then_the_most_voted_then_any(active):
    tables, labels = filled(active), Vectors(tf.constant([3, 0]), tf.constant([5, 0, 77]), None)
    neurons, buckets, is_missed, _ = chosen(tables, ROWS[:2], labels)
    votes = (plain_buckets(tables, ROWS)[None] == buckets[:, None]).sum(axis=2)
    assert neurons[0, :3].tolist() == [5, 0, 77][:active]
    assert [len(set(own)) for own in neurons] == [active] * 2
    assert is_missed.tolist() == (votes[0, [5, 0, 77]] == 0).tolist()
    assert sorted(votes[1, neurons[1]]) == sorted(votes[1])[-active:]


def test_the_tables_find_high_scores_far_more_often_than_chance():
    queries = np.random.RandomState(1).normal(size=(100, WIDTH)).astype("f4")
    neurons = chosen(filled(tables=60), queries)[0]
    assert np.mean((neurons == (queries @ ROWS.T).argmax(axis=1)[:, None]).any(axis=1)) > 5 * 50 / NEURONS


def test_a_missed_label_is_inserted_once():
    tables, labels = filled(), Vectors(tf.constant([1]), tf.constant([1]), None)
    _, buckets, was_missed, _ = chosen(tables, -ROWS[1:2], labels)
    tables.insert(np.repeat(buckets, 2, axis=0), np.array([1, 1], "i4"), np.random.RandomState(0))
    assert was_missed.all()
    assert not chosen(tables, -ROWS[1:2], labels)[2].any()
    assert content(tables, 0, buckets[0, 0]).tolist().count(1) == 1
