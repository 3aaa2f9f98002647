"""Library objects that need a rule of their own, because their state is not what they mean."""

import io
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, MethodType
from typing import Any

from ..libraries import package_of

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
_LAZY = {  # their state is a plan, which says nothing of what its files hold
    "datasets": {"IterableDataset"},
    "polars": {"LazyFrame"},
    "pyarrow": {"FileSystemDataset"},
}
_GENERATORS = {
    "_random": {"Random"},
    "numpy": {"Generator", "RandomState", "BitGenerator"},
    "torch": {"Generator"},
}
LARGEST = 1 << 30
"""Past this many bytes, a file, or all that a pattern matches, is known by `stat` alone."""

ORIGINS = {"name_or_path", "filename"}
"""The attributes that say where a tokenizer or an image was loaded from."""

_SCRATCH = {  # what a tokenizer notes as it is loaded or used, or keeps twice
    *(*ORIGINS, "local_files_only", "is_local", "_commit_hash", "special_tokens_set"),
    *("cache_dir", "token", "revision"),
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
        return value.closed or not value.readable() or value in (sys.stdout, sys.stderr)
    return _is_among(type(value), _NOT_INPUTS)


def is_unreadable_file(value: Any) -> bool:
    """Say whether a value is a closed or write-only file, which code can still open by its name."""
    is_standard = any(value is each for each in (sys.stdout, sys.stderr))
    return issubclass(type(value), io.IOBase) and not is_standard and is_no_input(value)


def is_on_disk(file: Any) -> bool:
    with suppress(OSError, ValueError):
        return stat.S_ISREG(os.fstat(file.fileno()).st_mode) and file.fileno() > 2
    return False


def wrapped_by(value: Any) -> object:
    """Return all that matters of an object that only wraps it, or None for any other object."""
    kind: type = type(value)
    bases = ancestry(kind)
    if ("tqdm", "tqdm") in bases:
        return vars(value).get("iterable")
    return ["Struct", value.format] if ("_struct", "Struct") in bases else None


def global_draw(value: Any) -> str | None:
    """Return the name of a global generator's method, such as `random.shuffle`."""
    if type(value) in (MethodType, BuiltinFunctionType) or "cython" in type(value).__name__:
        for module in ("random", "numpy.random"):
            name = getattr(value, "__name__", "")
            if vars(sys.modules.get(module, sys)).get(name) is value and module in sys.modules:
                return f"{module}.{name}"
    return None


def mapped_part(array: Any) -> list[object] | None:
    """Return which part of which file a read-only `np.memmap` shows, without reading it."""
    whole = array
    while type(whole.base) is type(array):
        whole = whole.base
    if getattr(array, "mode", None) != "r" or not getattr(array, "filename", None):
        return None
    found = os.stat(array.filename)
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    layout = [offset, array.shape, array.strides, array.dtype]
    return [str(array.filename), found.st_size, found.st_mtime_ns, *layout]


def about_a_tensor(value: Any) -> list[Any]:
    """Return what a function can learn of a tensor besides its items."""
    if not hasattr(value, "requires_grad"):
        return []
    gradient = value.grad if value.is_leaf else None
    return [value.requires_grad, value.device.type, gradient, vars(value)]


def is_lazy(kind: type) -> bool:
    return _is_among(kind, _LAZY)


def is_generator(kind: type) -> bool:
    return _is_among(kind, _GENERATORS)


def resolved_config(config: Any) -> Any:
    """Return an OmegaConf node as plain data. A field that cannot be resolved stays as written."""
    omegaconf = sys.modules["omegaconf"]
    plain = omegaconf.OmegaConf.to_container(config)
    for key in list(plain) if isinstance(plain, dict) else range(len(plain)):
        with suppress(omegaconf.errors.OmegaConfBaseException):
            item = config[key]
            plain[key] = resolved_config(item) if omegaconf.OmegaConf.is_config(item) else item
    return plain


def tokenizer_state(value: Any) -> dict[str, Any] | None:
    """Return what defines a tokenizer: the same before and after use, and on every host."""
    kind: type = type(value)
    for known in ancestry(kind) & _MODELS.keys():
        settings, model = _settings(getattr(value, "__dict__", {})), _MODELS[known](value)
        if model:  # it holds these too
            settings = {k: v for k, v in settings.items() if k not in ("_vocab", "_merges")}
        return {**settings, "@model": model}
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
