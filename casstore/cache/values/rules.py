"""Library objects that need a rule of their own, because their state is not what they mean."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ..source.project import package_of

_NOT_INPUTS = {
    "_thread": {"lock", "RLock"},
    "casstore": {"Store", "Mirror"},
    "concurrent": {"Executor"},
    "filelock": {"BaseFileLock"},
    "logging": {"Logger", "LoggerAdapter", "Handler"},
    "loguru": {"Logger"},
    "multiprocessing": {"Pool", "SemLock", "Condition", "Event", "Barrier", "BaseContext"},
    "rich": {"Console", "Progress"},
    "threading": {"Condition", "Event", "Semaphore", "Barrier"},
    "tqdm": {"tqdm"},
}
_GENERATORS = {"_random": {"Random"}, "numpy": {"Generator", "RandomState"}, "torch": {"Generator"}}
_SCRATCH = {  # what a tokenizer notes as it is used, or keeps twice
    *("cache", "deprecation_warnings", "tokens_trie", "_in_target_context_manager"),
    *("_decode_use_source_tokenizer", "_core_bpe", "this", "_tokenizer"),
}


@lru_cache(maxsize=1024)
def ancestry(kind: type) -> frozenset[tuple[str, str]]:
    """Return the package and name of a class and its bases, which needs no library's import."""
    return frozenset((package_of(base.__module__), base.__name__) for base in kind.__mro__)


def _is_among(kind: type, table: dict[str, set[str]]) -> bool:
    return any(name in table.get(package, ()) for package, name in ancestry(kind))


def is_no_input(value: Any) -> bool:
    """Say whether a value is a logger, lock, progress bar, store, pool or output file."""
    if issubclass(type(value), io.IOBase):
        return "r" not in str(getattr(value, "mode", "r")) or value.closed
    return _is_among(type(value), _NOT_INPUTS)


def is_generator(kind: type) -> bool:
    return _is_among(kind, _GENERATORS)


def tokenizer_state(value: Any) -> dict[str, Any] | None:
    """Return what defines a tokenizer: the same before and after use, and on every host."""
    kind: type = type(value)
    for known in ancestry(kind) & _MODELS.keys():
        return {**_settings(getattr(value, "__dict__", {})), "@model": _MODELS[known](value)}
    return None


def _settings(state: dict[str, Any]) -> dict[str, Any]:
    """Drop the scratch state, and the paths of the files that a tokenizer was loaded from."""
    return {
        name: _settings(item) if name == "init_kwargs" else item
        for name, item in sorted(state.items())
        if name not in _SCRATCH and not name.endswith(("_file", "_files", "files_loaded"))
    }


def _backend(tokenizer: Any) -> str | None:
    """Each call of a Hugging Face tokenizer sets its backend's truncation and padding anew."""
    backend = vars(tokenizer).get("_tokenizer")
    text = backend.to_str() if hasattr(backend, "to_str") else None
    return text and text[text.index('"added_tokens"') :]


_MODELS: dict[tuple[str, str], Callable[[Any], object]] = {
    ("transformers", "PreTrainedTokenizerBase"): _backend,
    ("tokenizers", "Tokenizer"): lambda tokenizer: [
        tokenizer.to_str(),
        tokenizer.encode_special_tokens,
    ],
    ("sentencepiece", "SentencePieceProcessor"): lambda model: model.serialized_model_proto(),
    ("tiktoken", "Encoding"): lambda encoding: None,  # its attributes say it all
}
