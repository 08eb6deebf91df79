"""An update's passes through the model, in this process. test_simulated_gpu.py runs the commands."""

from collections import Counter
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from helpers import masked_lm_options, task_from
from torch.utils._python_dispatch import TorchDispatchMode

from nbmlm_fairseq.encoders import speed
from nbmlm_fairseq.encoders.body import Places
from nbmlm_fairseq.encoders.families import Encoder

MASKED, CLASSIFY = "nb_masked_lm", "nb_classify"


@pytest.fixture
def off_the_cpu(monkeypatch):
    """Have every tensor deny that it is on the CPU, so that our code takes the branches for a GPU."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False))


@pytest.fixture
def set_up(tiny_model, bert_data, roberta_data, roberta_checkpoint, tmp_path):
    """Return a function that sets a run up. The kind of model is "fairseq", or one of Transformers' types."""

    def build(kind, task_name, *more):
        data = bert_data if kind in ("bert", "distilbert") else roberta_data
        if kind == "fairseq":
            start = ["--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint]
        else:
            start = ["--arch", "hf_encoder", "--hf-model", tiny_model(kind)]
        options = masked_lm_options(data, *start, "--save-dir", tmp_path, "--cpu", *more)
        if task_name == CLASSIFY:
            at = options.index("--tokens-per-sample")
            options[at] = "--max-positions"
            options += ["--task", CLASSIFY, "--criterion", "sentence_prediction", "--class-weights", "balanced"]
        task, config = task_from(options)
        model = task.build_model(config.model)
        task.load_dataset("train")
        dataset = task.dataset("train")
        batches = [dataset.collater([dataset[i] for i in range(start, start + 6)]) for start in range(0, 24, 6)]
        criterion = task.build_criterion(config.criterion)
        return SimpleNamespace(config=config, task=task, model=model, criterion=criterion, batches=batches)

    return build


def train(run, tokens_at_once, criterion=None, backward=torch.Tensor.backward):
    """Take the run's batches as one update. Return the number of passes, what is logged, and the gradient."""
    from nbmlm_fairseq.tasks.transformer.passes import Passes

    passes = Passes(run.task.dictionary.pad(), tokens_at_once)
    run.model.zero_grad()
    optimizer = SimpleNamespace(backward=backward, zero_grad=run.model.zero_grad)
    with patch.object(optimizer, "backward", wraps=backward) as calls:
        totals = passes.train(run.batches, run.model, criterion or run.criterion, optimizer)
    gradients = {name: p.grad.to_dense() for name, p in run.model.named_parameters() if p.grad is not None}
    return calls.call_count, totals.logged, gradients


@pytest.mark.parametrize("task_name", [MASKED, CLASSIFY])
@pytest.mark.parametrize("kind", ["fairseq", "bert", "modernbert"])
def test_joined_and_cut_passes_give_the_gradient_of_the_batches(kind, task_name, set_up, request):
    run = set_up(kind, task_name)
    run.model.eval()
    count, *expected = train(run, tokens_at_once=10_000)
    assert count == len(run.batches)  # a CPU joins none

    request.getfixturevalue("off_the_cpu")
    joined_count, *joined = train(run, tokens_at_once=10_000)
    cut_count, *cut = train(run, tokens_at_once=130)
    assert joined_count == 1 and cut_count > len(run.batches)
    torch.testing.assert_close(joined, expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(cut, expected, rtol=1e-4, atol=1e-4)


def test_an_update_that_is_not_cut_into_passes_is_never_dropped(set_up):
    """That holds for the vectors' task, and for a sharded model. fairseq itself would log the error and go on."""
    from fairseq.trainer import Trainer

    run = set_up("fairseq", MASKED)
    run.task.takes_whole_updates = False
    trainer = Trainer(run.config, run.task, run.model, run.criterion)
    no_memory = patch.object(run.criterion, "forward", side_effect=torch.OutOfMemoryError("CUDA out of memory."))
    with no_memory, pytest.raises(SystemExit, match=r"nbmlm: error: The GPU ran out of memory.*--batch-size"):
        trainer.train_step(run.batches)


class Waits(TorchDispatchMode):
    """Counts the operations for which the host would wait for a GPU, as it needs a tensor's values."""

    READ_VALUES = frozenset({"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "_unique2"})

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        takes_indices = name in ("index", "index_put", "index_put_")
        indexes_by_mask = takes_indices and any(index is not None and index.dtype == torch.bool for index in args[1])
        if name in self.READ_VALUES or indexes_by_mask:
            self.counts[name] += 1
        return operation(*args, **(kwargs or {}))

    def inside(self, function):
        """Return the function, with its waits counted."""

        def counted(*args):
            # These methods are no operations on a CPU, so they are counted apart.
            with self, self._counting("tolist"), self._counting("numpy"), self._counting("cpu"):
                return function(*args)

        return counted

    def _counting(self, name):
        method = getattr(torch.Tensor, name)

        def counted(tensor):
            self.counts[name] += 1
            return method(tensor)

        return patch.object(torch.Tensor, name, counted)


@pytest.mark.parametrize("task_name", [MASKED, CLASSIFY])
@pytest.mark.parametrize("kind", ["fairseq", "bert", "distilbert", "modernbert"])
def test_the_host_never_waits_in_a_pass(kind, task_name, set_up, request):
    run = set_up(kind, task_name)
    run.model.train()
    request.getfixturevalue("off_the_cpu")
    waits = Waits()
    passes, _, _ = train(run, 400, waits.inside(run.criterion), waits.inside(torch.Tensor.backward))
    if kind == "modernbert":  # Transformers asks, for each of its two masks, whether there is any padding
        assert waits.counts.total() <= 2 * passes
        return
    assert waits.counts == {}

    waits.inside(run.criterion)(run.model, run.batches[0])  # a batch that does not bring its places
    assert waits.counts["nonzero"] and waits.counts["tolist"]


@pytest.mark.usefixtures("off_the_cpu")
@pytest.mark.parametrize("kind", ["bert", "modernbert"])
def test_attention_may_not_choose_cudnn(kind, tiny_model):
    from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

    torch.backends.cuda.enable_cudnn_sdp(True)  # threads of another test may have left it off
    allowed = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if "scaled_dot_product" in str(operation):
                allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
            return operation(*args, **(kwargs or {}))

    masked = Encoder(AutoModelForMaskedLM.from_pretrained(tiny_model(kind)), pad=0)
    classifier = Encoder(AutoModelForSequenceClassification.from_pretrained(tiny_model(kind)), pad=0)
    ids = torch.randint(10, 600, (2, 9))
    with Watch():
        masked.masked_states(ids, ids > 0)
        classifier.classify(ids)
    assert allowed == [False] * 4  # two layers each
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.usefixtures("off_the_cpu")
@pytest.mark.parametrize("kind", ["roberta", "modernbert"])
def test_the_estimate_of_memory_is_near_what_autograd_keeps(kind):
    """The layers have the proportions of a base model. Dropout is off in attention, as only a GPU fuses that."""
    from transformers import AutoConfig, AutoModelForMaskedLM

    shape = {"hidden_size": 64, "num_hidden_layers": 12, "num_attention_heads": 1, "vocab_size": 100}
    if kind == "roberta":
        shape |= {"intermediate_size": 256, "attention_probs_dropout_prob": 0}
    else:
        shape |= {"intermediate_size": 96, "bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
    model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(kind, pad_token_id=1, **shape)).train()

    def bytes_kept(documents):
        storages = {}

        def keep(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        ids = torch.randint(10, 100, (documents, 32))
        places = Places.of(ids > 0, torch.rand(ids.shape) < 0.15)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            Encoder(model, pad=1).masked_states(ids, places)
        return sum(storage.nbytes() for storage in storages.values())

    measured = (bytes_kept(12) - bytes_kept(4)) / (8 * 32)  # the difference leaves the weights out
    assert speed.bytes_a_token(model) == pytest.approx(measured, rel=0.25)


@pytest.mark.usefixtures("off_the_cpu")
@pytest.mark.parametrize(("gigabytes", "tokens"), [(2, 512), (16, 16_384), (80, 131_072)])
def test_a_larger_card_takes_larger_passes_of_roberta_base(gigabytes, tokens, monkeypatch):
    from transformers import RobertaConfig, RobertaForMaskedLM

    with torch.device("meta"):
        model = RobertaForMaskedLM(RobertaConfig()).half()
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (gigabytes * 10**9, gigabytes * 10**9))
    assert speed.tokens_that_fit(model) == tokens
