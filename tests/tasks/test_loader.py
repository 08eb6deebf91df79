"""The data loader's workers. That they change no mask and no weight is in test_masked_task.py and test_training.py."""

import multiprocessing
import os
import signal
import sys

import pytest
from helpers import masked_lm_options, task_from, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests need workers that are forked")


@pytest.fixture
def task(roberta_data):
    task, _ = task_from(masked_lm_options(roberta_data, "--arch", "roberta_base", "--update-freq", 32))
    task.load_dataset("train")
    task.load_dataset("valid")
    return task


def batches_of(task, split="train", epoch=1, workers=2):
    dataset = task.dataset(split)
    return task.get_batch_iterator(dataset, max_sentences=2, num_workers=workers, epoch=epoch).next_epoch_itr()


def children():
    return {child.pid for child in multiprocessing.active_children()}


def test_the_same_workers_serve_every_epoch(task):
    before = children()
    seen = []
    for split, epoch in (("train", 1), ("valid", 1), ("train", 2)):
        batches = batches_of(task, split, epoch)
        next(batches)
        seen.append(children() - before)
        list(batches)
    assert len(seen[0]) == 2 and seen[0] == seen[1] == seen[2]


def test_the_next_updates_batches_are_made_unasked(task):
    made = multiprocessing.Value("i", 0)
    dataset = task.dataset("train")
    collate = dataset.collater

    def counting(samples):
        with made.get_lock():
            made.value += 1
        return collate(samples)

    dataset.collater = counting
    batches = batches_of(task)
    for _ in range(32):  # one update
        next(batches)
    wait_until(lambda: made.value >= 2 * 32, seconds=60)  # fairseq's own loader holds twenty at most


@pytest.mark.parametrize("is_killed", [False, True])
def test_no_worker_outlives_a_process_that_ends_mid_epoch(is_killed, task):
    def train():
        next(batches_of(task))
        if is_killed:
            os.kill(os.getpid(), signal.SIGKILL)

    # The process and its workers inherit the pipe's writing end, so the pipe closes once they have all ended.
    reader, writer = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=train)
    process.start()
    writer.close()
    assert reader.poll(60)
    process.join()
    assert process.exitcode == (-signal.SIGKILL if is_killed else 0)


def test_a_killed_worker_ends_the_run_with_advice(task):
    before = children()
    batches = batches_of(task, workers=1)
    next(batches)
    (worker,) = children() - before
    os.kill(worker, signal.SIGKILL)
    with pytest.raises(SystemExit, match=r"nbmlm: error: A worker of the data loader was killed.*--num-workers"):
        list(batches)
