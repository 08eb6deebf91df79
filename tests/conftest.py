"""Tiny tokenizers and models, built from the embedded sample, so that most tests need no network."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the test processes share the cores

import pytest
from helpers import SAMPLE, nbmlm, sample_rows


def pytest_runtest_setup(item):
    if needed := max((max(mark.args, default=1) for mark in item.iter_markers("gpu")), default=0):
        import torch

        if torch.cuda.device_count() < needed:
            pytest.skip("needs a CUDA GPU" if needed == 1 else f"needs {needed} CUDA GPUs")


@pytest.fixture(scope="session")
def texts():
    return [text for text, _ in sample_rows()]


@pytest.fixture(scope="session")
def labels():
    return [label for _, label in sample_rows()]


@pytest.fixture(scope="session")
def bpe(texts):
    from tokenizers import ByteLevelBPETokenizer, Tokenizer, processors
    from transformers import PreTrainedTokenizerFast

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, 700, show_progress=False, special_tokens=["<s>", "<pad>", "</s>", "<unk>"])
    backend = Tokenizer.from_str(tokenizer.to_str())
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    roles = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **{f"{role}_token": t for role, t in roles.items()})


@pytest.fixture(scope="session")
def wordpiece(texts):
    from tokenizers import BertWordPieceTokenizer, Tokenizer
    from transformers import PreTrainedTokenizerFast

    tokenizer = BertWordPieceTokenizer()
    specials = ["[PAD]", "[unused0]", "[unused1]", "[unused2]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.train_from_iterator(texts, 700, show_progress=False, special_tokens=specials)
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(tokenizer.to_str()), **roles)


@pytest.fixture(scope="session")
def sentencepiece_model(texts, tmp_path_factory):
    from sentencepiece import SentencePieceTrainer

    prefix = tmp_path_factory.mktemp("spm") / "reviews"
    SentencePieceTrainer.train(sentence_iterator=iter(texts), model_prefix=str(prefix), vocab_size=500, minloglevel=2)
    return prefix.with_suffix(".model")


@pytest.fixture(scope="session")
def tiny_model(bpe, wordpiece, tmp_path_factory):
    """Makes a Transformers folder of a given type, with every weight random, biases too."""
    import torch
    from transformers import AutoConfig, AutoModelForMaskedLM

    root = tmp_path_factory.mktemp("models")

    def make(kind):
        if not (root / kind).exists():
            tokenizer = wordpiece if kind in ("bert", "distilbert") else bpe
            shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
            if kind == "distilbert":
                shape = {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48}
            elif kind == "modernbert":
                shape |= {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
            elif kind != "bert":
                shape |= {"layer_norm_eps": 1e-5, "type_vocab_size": 1}
            config = AutoConfig.for_model(
                kind,
                vocab_size=len(tokenizer),
                pad_token_id=tokenizer.pad_token_id,
                max_position_embeddings=130,
                **shape,
            )
            torch.manual_seed(0)
            model = AutoModelForMaskedLM.from_config(config)
            for parameter in model.parameters():
                parameter.data += 0.1 * torch.randn_like(parameter)
            model.save_pretrained(root / kind)
            tokenizer.save_pretrained(root / kind)
        return root / kind

    return make


def _preprocessed(factory, *options):
    folder = factory.mktemp("data") / "my data"  # every script must survive the space
    assert nbmlm("preprocess", "--train", SAMPLE, "--destdir", folder, *options).status == 0
    return folder


@pytest.fixture(scope="session")
def roberta_data(tiny_model, tmp_path_factory):
    return _preprocessed(tmp_path_factory, "--tokenizer", tiny_model("roberta"), "--holdout", 40)


@pytest.fixture(scope="session")
def bert_data(tiny_model, tmp_path_factory):
    return _preprocessed(tmp_path_factory, "--tokenizer", tiny_model("bert"), "--holdout", 40)


@pytest.fixture(scope="session")
def ngram_data(tmp_path_factory):
    return _preprocessed(tmp_path_factory, "--ngrams", 3, "--min-count", 2)


@pytest.fixture(scope="session")
def roberta_checkpoint(tiny_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("converted") / "roberta.pt"
    assert nbmlm("convert", tiny_model("roberta"), path).status == 0
    return path


@pytest.fixture(scope="session")
def stock_data(texts, labels, tmp_path_factory):
    """Made by the real fairseq-preprocess, with a file of labels beside it."""
    from helpers import run

    root = tmp_path_factory.mktemp("stock")
    lines = [" ".join(text.lower().split()) + "\n" for text in texts]
    (root / "train.txt").write_text("".join(lines[:280]))
    (root / "valid.txt").write_text("".join(lines[280:]))
    (root / "labels.txt").write_text("".join(f"{label}\n" for label in labels[:280]))
    prefixes = ["--trainpref", root / "train.txt", "--validpref", root / "valid.txt"]
    run("fairseq-preprocess", "--only-source", *prefixes, "--destdir", root / "bin", "--thresholdsrc", 2)
    return root / "bin"
