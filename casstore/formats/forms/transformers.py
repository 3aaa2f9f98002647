"""What a Hugging Face tokenizer or feature extractor returns."""

from typing import Any

from transformers import BatchEncoding, BatchFeature

from .form import Form


def _split(batch: Any) -> list[Any]:
    """The `encodings` answer `word_ids` and its kin. Their state is JSON, and not a pickle."""
    states = batch.encodings and [each.__getstate__().decode() for each in batch.encodings]
    return [batch.data, states, batch.n_sequences]


def _join(data: dict[str, Any], states: list[str] | None, sequences: int | None) -> Any:
    return BatchEncoding(data, states and list(map(_encoding, states)), n_sequences=sequences)


def _encoding(state: str) -> Any:
    from tokenizers import Encoding

    encoding = Encoding()
    encoding.__setstate__(state.encode())
    return encoding


FORMS = [
    Form("encoding", (BatchEncoding,), _split, _join, (dict, list[str] | None, int | None)),
    Form("features", (BatchFeature,), lambda batch: [batch.data], BatchFeature, (dict,)),
]
