"""``nbmlm convert``, against Transformers and stock fairseq."""

import os
import pickle
from argparse import Namespace

import pytest
import torch
from helpers import SAMPLE, masked_lm_options, nbmlm, refusal, task_from
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from transformers import AutoModelForMaskedLM, AutoTokenizer

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint

TEXTS = ["A dull film, with a <mask> ending and nothing else to offer.", "Superb."]


def fairseq_model(data, checkpoint, folder):
    options = ["--arch", "roberta_base", "--finetune-from-model", checkpoint, "--save-dir", folder / "none"]
    task, config = task_from(masked_lm_options(data, *options))
    model = task.build_model(config.model).eval()
    model.load_state_dict(Checkpoint(checkpoint).weights, model_cfg=config.model)
    return model


@torch.no_grad()
def logits(folder):
    """Return the tokens of TEXTS, which of them are not padding, and Transformers' logits for those."""
    batch = AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")
    real = batch.attention_mask.bool()
    return batch.input_ids, real, AutoModelForMaskedLM.from_pretrained(folder)(batch.input_ids, real).logits[real]


def on_the_hub(name):
    """Return the name of a model. Skip the test if the hub cannot be reached and has left no copy, and only then."""
    try:
        hf_hub_download(name, "config.json")
    except LocalEntryNotFoundError:
        pytest.skip(f"needs the hub, for {name}")
    return name


@pytest.mark.parametrize(
    "name", ["roberta", "xlm-roberta", pytest.param("distilbert/distilroberta-base", marks=pytest.mark.long)]
)
def test_logits_agree_both_ways(name, tiny_model, tmp_path):
    source = on_the_hub(name) if "/" in name else tiny_model(name)
    assert nbmlm("convert", source, tmp_path / "model.pt").status == 0
    assert nbmlm("convert", tmp_path / "model.pt", tmp_path / "back").status == 0
    assert nbmlm("preprocess", "--train", SAMPLE, "--tokenizer", source, "--destdir", tmp_path / "data").status == 0
    tokens, real, expected = logits(source)
    model = fairseq_model(tmp_path / "data", tmp_path / "model.pt", tmp_path)
    found, _ = model(tokens, masked_tokens=real)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    torch.testing.assert_close(logits(tmp_path / "back"), (tokens, real, expected), rtol=0, atol=1e-4)


def test_stock_fairseq_loads_a_converted_checkpoint(roberta_checkpoint, roberta_data, tiny_model):
    from fairseq.models.roberta import RobertaModel

    stock = RobertaModel.from_pretrained(
        roberta_checkpoint.parent, roberta_checkpoint.name, str(roberta_data), bpe=None
    )
    tokens, real, expected = logits(tiny_model("roberta"))
    with torch.no_grad():
        found, _ = stock.eval().model(tokens[:1])
    first_length = real[0].sum()
    torch.testing.assert_close(found[0], expected[:first_length], rtol=0, atol=1e-4)


def test_a_model_with_its_own_dictionary_is_exported_under_the_tokenizers_ids(sentencepiece_model, tmp_path):
    """The tokenizer's padding id is not 1, so the positions move too."""
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_file=str(sentencepiece_model))
    (tmp_path / "dict.txt").write_text("".join(f"{processor.id_to_piece(i)} 1\n" for i in range(499, 2, -1)))
    options = ["--tokenizer", sentencepiece_model, "--srcdict", tmp_path / "dict.txt", "--destdir", tmp_path / "data"]
    assert nbmlm("preprocess", "--train", SAMPLE, *options).status == 0
    small = "--arch roberta_base --encoder-layers 1 --encoder-embed-dim 16 --encoder-attention-heads 2"
    task, config = task_from(masked_lm_options(tmp_path / "data", *small.split(), "--save-dir", tmp_path))
    model = task.build_model(config.model).eval()
    state = {"model": model.state_dict(), "cfg": {"model": config.model}, "task_state": task.state_dict()}
    torch.save(state, tmp_path / "own.pt")
    assert nbmlm("convert", tmp_path / "own.pt", tmp_path / "hf").status == 0

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "hf")
    ids = tokenizer("a dull film", return_tensors="pt").input_ids
    stored = torch.tensor([task.dictionary.index(token) for token in tokenizer.convert_ids_to_tokens(range(502))])
    found = AutoModelForMaskedLM.from_pretrained(tmp_path / "hf")(ids).logits
    expected, _ = model(stored[ids])
    torch.testing.assert_close(found, expected[..., stored], rtol=0, atol=1e-5)


def test_a_checkpoint_in_the_layout_of_2019(roberta_checkpoint, roberta_data, tiny_model, tmp_path):
    """As the official RoBERTa has it: old names, fused attention weights, meters, and no zip archive."""
    from fairseq.logging.meters import AverageMeter

    weights = Checkpoint(roberta_checkpoint).weights
    old = {
        name.replace("encoder.", "decoder.", 1).replace("layernorm_embedding", "emb_layer_norm"): w
        for name, w in weights.items()
    }
    for name in [name for name in old if ".q_proj." in name]:
        projections = [old.pop(name.replace("q_proj", kind)) for kind in ("q_proj", "k_proj", "v_proj")]
        old[name.replace("q_proj.", "in_proj_")] = torch.cat(projections)
    state = {"args": Namespace(encoder_attention_heads=2), "model": old, "extra_state": {"loss": AverageMeter()}}
    torch.save(state, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    convert = "convert", tmp_path / "old.pt", tmp_path / "hf", "--data", roberta_data
    if torch.__version__ >= "2.16":  # its weights_only takes zip archives alone
        assert "from before 1.6" in refusal(*convert)
        torch.save(state, tmp_path / "old.pt")
    assert nbmlm(*convert).status == 0
    tokens, real, expected = logits(tiny_model("roberta"))
    _, _, exported = logits(tmp_path / "hf")
    torch.testing.assert_close(exported, expected, rtol=0, atol=1e-4)
    found, _ = fairseq_model(roberta_data, tmp_path / "old.pt", tmp_path)(tokens, masked_tokens=real)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


def test_a_checkpoint_never_runs_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"model": MakesAFolder()}, tmp_path / "a.pt", pickle_module=pickle)
    assert "could run code" in refusal("convert", tmp_path / "a.pt", tmp_path / "hf")
    assert [path.name for path in tmp_path.iterdir()] == ["a.pt"]


def test_refusals(tiny_model, roberta_checkpoint, bert_data, tmp_path):
    assert "--arch hf_encoder" in refusal("convert", tiny_model("bert"), tmp_path / "a.pt")
    assert "--overwrite" in refusal("convert", tiny_model("roberta"), roberta_checkpoint)
    assert "another dictionary" in refusal("convert", roberta_checkpoint, tmp_path / "hf", "--data", bert_data)
    assert not any(tmp_path.iterdir())
