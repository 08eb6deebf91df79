"""Our forward pass, loss, dropout and Adam against Transformers', stock fairseq's and autograd."""

import copy

import numpy as np
import pytest
import torch
from helpers import DEVICES, logged, masked_lm_options, run, task_from
from torch.nn.functional import cross_entropy, linear

from nbmlm_fairseq.encoders import attention, loss
from nbmlm_fairseq.encoders.attention import mask_like
from nbmlm_fairseq.encoders.families import Encoder

KINDS = ["bert", "distilbert", "roberta", "xlm-roberta", "modernbert"]
CLOSE = {"rtol": 2e-3, "atol": 2e-4}


def batch(pad, lengths, device="cpu"):
    """The second document has no target."""
    generator = torch.Generator().manual_seed(0)
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    ids = torch.randint(10, 600, real.shape, generator=generator).masked_fill(~real, pad)
    wanted = real & (torch.rand(real.shape, generator=generator) < 0.3)
    wanted[1] = False
    return ids.to(device), wanted.to(device)


def with_gradients(model, value):
    model.zero_grad()
    value.backward()
    return value.detach(), {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lengths", [(30, 9, 17, 2), (12, 12, 12)])
@pytest.mark.parametrize("kind", KINDS)
def test_losses_and_gradients_are_those_of_transformers(kind, lengths, device, tiny_model):
    from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

    model = AutoModelForMaskedLM.from_pretrained(tiny_model(kind)).to(device)
    pad = model.config.pad_token_id
    encoder = Encoder(model, pad)
    ids, wanted = batch(pad, lengths, device)
    head = encoder.projection
    ours = with_gradients(
        model, loss.token_loss(encoder.masked_states(ids, wanted), head.weight, head.bias, ids[wanted])
    )
    theirs = cross_entropy(model(ids, (ids != pad).long()).logits[wanted], ids[wanted], reduction="sum")
    torch.testing.assert_close(ours, with_gradients(model, theirs), **CLOSE)

    model = AutoModelForSequenceClassification.from_pretrained(tiny_model(kind)).to(device)
    ours = with_gradients(model, Encoder(model, pad).classify(ids).exp().sum())
    torch.testing.assert_close(ours, with_gradients(model, model(ids, (ids != pad).long()).logits.exp().sum()), **CLOSE)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta"])
def test_dropout_is_as_strong_as_in_transformers(kind, tiny_model):
    from transformers import AutoModelForMaskedLM

    model = AutoModelForMaskedLM.from_pretrained(tiny_model(kind))
    encoder = Encoder(model.train(), model.config.pad_token_id)
    documents, _ = batch(0, (8, 8))
    ids = documents[:1].repeat(1500, 1)  # one document, under 1,500 draws of dropout
    torch.manual_seed(0)
    with torch.no_grad():
        ours = encoder.projection(encoder.masked_states(ids, ids > 0)).view(*ids.shape, -1)
        theirs = model(ids).logits
    assert ours.std(0).mean().item() == pytest.approx(theirs.std(0).mean().item(), rel=0.015)
    assert (ours.mean(0) - theirs.mean(0)).abs().mean() < 0.05 * theirs.std(0).mean()


def test_masks_have_the_rate_are_independent_and_follow_the_seed():
    torch.manual_seed(0)
    first, second = (mask_like(torch.empty(5, 1_000_000), 0.1).numpy().ravel() for _ in range(2))
    assert (first == 0).mean() == pytest.approx(0.1, abs=1e-3) and first.mean() == pytest.approx(1, abs=1e-3)
    assert max(abs(np.corrcoef(first[1:], other)[0, 1]) for other in (first[:-1], second[1:])) < 0.003
    torch.manual_seed(0)
    assert np.array_equal(mask_like(torch.empty(5_000_000), 0.1), first)


def test_attention_with_dropout_has_the_right_gradient(monkeypatch):
    monkeypatch.setattr(attention, "_SCORES_AT_ONCE", 60)
    torch.manual_seed(1)
    q, k, v = (torch.randn(3, 2, n, 4, dtype=torch.float64, requires_grad=True) for n in (3, 5, 5))
    real = torch.arange(5) < torch.tensor([5, 2, 4])[:, None]

    def attended(*tensors, rate=0.3):
        torch.manual_seed(0)
        return attention.attend(*tensors, real, rate)

    assert torch.autograd.gradcheck(attended, (q, k, v))
    torch.testing.assert_close(attended(q, k, v, rate=1e-12), attended(q, k, v, rate=0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 3e-3), (torch.bfloat16, 3e-2)])
def test_the_loss_in_chunks_is_the_cross_entropy(dtype, tolerance, device, monkeypatch):
    monkeypatch.setattr(loss, "_LOGITS_AT_ONCE", {"cpu": 400, "gpu": 400})
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in ((23, 8), (50, 8), (50,))]
    ids = torch.randint(50, (23,), device=device)
    exact = [x.detach().double().requires_grad_() for x in inputs]
    found = loss.token_loss(*inputs, ids)
    expected = cross_entropy(linear(*exact), ids, reduction="sum")
    pairs = zip(torch.autograd.grad(8 * found, inputs), torch.autograd.grad(8 * expected, exact), strict=True)
    assert all((a - b).norm() <= tolerance * b.norm() for a, b in [(found, expected), *pairs])


def roberta_task(data, checkpoint, folder, *options):
    options = ["--arch", "roberta_base", "--finetune-from-model", checkpoint, "--save-dir", folder, "--cpu", *options]
    return task_from(masked_lm_options(data, *options))


def test_twenty_updates_give_the_weights_of_stock_fairseq(roberta_data, roberta_checkpoint, tmp_path):
    """Its model, criterion, step and Adam, on the same batches. Ours also cuts them into slices."""
    from fairseq import optim, tasks
    from fairseq.criterions.masked_lm import MaskedLmLoss
    from fairseq.models.roberta import RobertaModel
    from fairseq.trainer import Trainer

    options = "--dropout 0 --attention-dropout 0 --clip-norm 0.5 --weight-decay 0.1 --adam-eps 1e-6"
    task, config = roberta_task(roberta_data, roberta_checkpoint, tmp_path, *options.split(), "--tokens-at-once", 100)
    model = task.build_model(config.model)
    task.load_dataset("train")
    dataset = task.dataset("train")
    batches = [dataset.collater([dataset[i] for i in range(n, n + 8)]) for n in range(0, 160, 8)]
    start = copy.deepcopy(model.state_dict())
    stock_model = copy.deepcopy(model)
    stock_model.__class__ = RobertaModel

    def losses(trainer):
        return [trainer.train_step([batch])["loss"] for batch in batches]

    ours = Trainer(config, task, model, task.build_criterion(config.criterion))
    found = losses(ours)
    assert all(type(used).__module__.startswith("nbmlm") for used in (model, ours.criterion, ours.optimizer))
    optim.OPTIMIZER_REGISTRY["adam"] = optim.adam.FairseqAdam
    task.takes_whole_updates = False
    task.train_step = tasks.FairseqTask.train_step.__get__(task)
    assert found == pytest.approx(
        losses(Trainer(config, task, stock_model, MaskedLmLoss(config.criterion, task))), abs=2e-3
    )
    moved = {name: (tensor - start[name]).norm() for name, tensor in stock_model.state_dict().items()}
    for name, tensor in model.state_dict().items():
        if "k_proj.bias" not in name:  # its gradient is rounding noise, which Adam magnifies
            assert (tensor - stock_model.state_dict()[name]).norm() <= 0.01 * moved[name], name


def test_options_that_our_pass_lacks_go_the_stock_way(roberta_data, roberta_checkpoint, tmp_path):
    task, config = roberta_task(roberta_data, roberta_checkpoint, tmp_path, "--encoder-layerdrop", 0.1)
    assert type(task.build_model(config.model)).__module__.startswith("fairseq")
    assert type(task.build_criterion(config.criterion)).__module__.startswith("fairseq")


def test_bf16_trains_without_a_tpu(roberta_data, roberta_checkpoint, tmp_path):
    options = ["--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint, "--save-dir", tmp_path]
    output = run("fairseq-train", *masked_lm_options(roberta_data, *options, "--bf16", "--max-epoch", 2))
    first, second = logged(output, "train", "loss")
    assert second < first - 0.2
