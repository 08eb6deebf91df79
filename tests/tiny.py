"""Tiny tokenizers and models, built from the embedded sample. Each comes out the same every time."""

from collections import Counter

VOCABULARY_SIZE = 700


def byte_level_bpe(texts):
    """Return a tokenizer like RoBERTa's."""
    from tokenizers import ByteLevelBPETokenizer, Tokenizer, processors
    from transformers import PreTrainedTokenizerFast

    trained = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    trained.train_from_iterator(texts, VOCABULARY_SIZE, show_progress=False, special_tokens=specials)
    backend = Tokenizer.from_str(trained.to_str())
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    roles = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **{f"{role}_token": t for role, t in roles.items()})


def wordpiece(texts):
    """Return a tokenizer like BERT's, of all characters, the commonest endings and the commonest words.

    The library's own trainer breaks ties differently in each run, and takes no seed.
    """
    from tokenizers import BertWordPieceTokenizer, Tokenizer
    from transformers import PreTrainedTokenizerFast

    untrained = BertWordPieceTokenizer()
    words = Counter()
    for text in texts:
        words.update(word for word, _ in untrained.pre_tokenizer.pre_tokenize_str(untrained.normalize(text)))
    characters = sorted(set("".join(words)))
    endings = Counter(f"##{word[-length:]}" for word in words for length in (2, 3) if len(word) > length)

    specials = ["[PAD]", "[unused0]", "[unused1]", "[unused2]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = [*specials, *characters, *(f"##{character}" for character in characters)]
    tokens += [ending for ending, _ in endings.most_common(100)]  # ties keep the order of the texts
    tokens += [word for word, _ in words.most_common() if len(word) > 1]

    backend = Tokenizer.from_str(untrained.to_str())
    backend.model = type(backend.model)({token: i for i, token in enumerate(tokens[:VOCABULARY_SIZE])})
    backend.add_special_tokens(specials)
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **roles)


def sentencepiece_model(texts, folder):
    """Train a SentencePiece model, and return its path. With one thread, its sums are always taken in one order."""
    from sentencepiece import SentencePieceTrainer

    prefix = folder / "reviews"
    SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=str(prefix), vocab_size=500, num_threads=1, minloglevel=2
    )
    return prefix.with_suffix(".model")


def masked_model(kind, tokenizer):
    """Return a Transformers model of the given type, with every weight random, biases too."""
    import torch
    from transformers import AutoConfig, AutoModelForMaskedLM

    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    if kind == "distilbert":
        shape = {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48}
    elif kind == "modernbert":
        shape |= {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
    elif kind != "bert":
        shape |= {"layer_norm_eps": 1e-5, "type_vocab_size": 1}
    config = AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, max_position_embeddings=130, **shape
    )
    # A test's own random numbers must not depend on whether it is the first to ask for this model.
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AutoModelForMaskedLM.from_config(config)
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model
