"""All that casstore knows of particular libraries, where no general rule will do.

Nothing here imports one. Where a rule no longer fits its library, the call misses or warns.
"""

import gc
import inspect
import io
import logging
import os
import re
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import cached_property, lru_cache
from itertools import islice
from types import BuiltinFunctionType, CodeType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..model.credentials import Hint, hint_of
from ..model.file import File
from ..sources.listing import stamp
from . import databases
from .libraries import package_of
from .loading import attributes_of, is_newer_than_the_process, unknown

# Code that runs

BYSTANDERS = {
    *("IPython", "ipykernel", "jupyter_client", "ipywidgets", "comm", "traitlets", "zmq"),
    *("tqdm", "rich", "colorama", "wcwidth", "loguru", "structlog", "wandb", "sentry_sdk"),
    *("coverage", "debugpy", "pydevd", "_pydevd_bundle", "_pydev_bundle", "_pytest", "pluggy"),
    *("_distutils_hack", "_virtualenv"),
}
"""These show, log or debug a build. Their versions do not change its result."""

WORKERS = re.compile(
    r"multiprocess(ing)?\.(pool|queues|connection|reduction|popen)|concurrent\.futures\.process"
    r"|(.*\.)?(cloudpickle|dill|loky)\b|(ray|distributed|pyspark)\b"
)
"""Once one of these modules has run, the project's code may have run in another process."""

COMPILERS = re.compile(r"torch\.(_dynamo\.eval_frame|jit\._script)|tensorflow\..*autograph|numba\b")
"""These read the code that they are given, and run their translation of it."""

SQL_ENGINES = {"duckdb", "_duckdb", "polars", "pandasql", "datafusion", "chdb"}
SQL_CLOCK = re.compile(
    r"(?is)\bselect\b.*?(\bnow\(\)|'now'|\bcurrent_(date|time|timestamp)\b|\btoday\(\))"
)
TABLES = {"pandas", "polars", "pyarrow", "numpy", "duckdb", "_duckdb"}

TRACKERS = re.compile(
    r"(logging|loguru|structlog|sentry_sdk|wandb|mlflow|comet_ml|neptune\w*|clearml|aim|trackio"
    r"|tensorboardX?|torch\.utils\.tensorboard|opentelemetry|ipykernel|jupyter_client)\b"
)
"""What these write and send is about the build, and no part of it."""

CLUSTERS = re.compile(
    r"(ray|distributed|torch\.distributed|py4j|multiprocess(ing)?|botocore\.credentials"
    r"|google\.(oauth2|auth\.(_default|compute_engine))|azure\.identity|msal)\b"
)
"""These talk to the job's other processes, or fetch its credentials."""

BYSTANDING_LIBRARIES = re.compile(
    r"zmq|_raylet|torch|gloo|nccl|mpi|libuc[px]|fabric|libcuda|hf_xet"
)
BYSTANDING_SOCKETS = re.compile(
    r"^(53|853)$|/(nscd|systemd|dbus|sssd?|nvidia|\.X11-unix|pymp-|ray/|torch-shm|wandb)|/bus$|/log$"
    r"|/uuidd/"
)

# Files and variables

NO_DATA = re.compile(
    r"/(__pycache__|\.ipynb_checkpoints|ipykernel_\d+|pymp-\w+|joblib_memmapping_folder\w+"
    r"|torchinductor_\w+|data-gym-cache|ray/session_[^/]+|\.cache/huggingface/download)/"
    r"|^/dev/shm/(sem\.|psm_|torch_|nccl|__KMP|plasma)|(\.pyc|\.lock|/lock\.mdb|db-lock|-shm|-journal)$"
)
"""Caches, locks and scratch space. They are neither inputs nor outputs."""

LOGS = re.compile(
    r"(?i)[/.]log(\.txt|\.\d+)?$|/(lightning_)?logs?(/[^/]+\.(txt|out|err))?$|\.tfevents\."
    r"|/(nohup|slurm-\d+)\.out$|/(wandb|mlruns)/|\.pid$"
)
APPENDED_LOGS = re.compile(r"(?i)[_-]log(\.txt)?$|/logs?/[^/]+\.jsonl?$")
"""These are logs too, if they are only appended to."""
JOURNALS = ("-wal", ".wal")

SOFTWARE = re.compile(
    r"aws|azure|gcloud|netrc|ssh|gnupg|git\w*|bash\w*|zsh\w*|profile|input|curl|wget\w*|pki|terminfo"
    r"|huggingface|fontconfig|fonts|nv|triton|cuda\w*|ipython|jupyter|pip|uv|conda|pyenv|npm|nvm"
    r"|cargo|rustup|python_history|sqlite\w*|duckdb|matplotlib|keras|kaggle|sss|dpkg|casstore"
)
"""Some that keep their own files in the home folder. So does any library, under its own name."""

_INCIDENTAL = re.compile(
    # Identity and places
    r"(LOG|L|USER|HOST)?NAME|USER|HOST|HOME|SHELL|(OLD)?PWD|SHLVL|_|PATH|MAIL|E?[UG]ID|TE?MP(DIR)?"
    r"|(SSH|SUDO|XDG|DBUS|LD|DYLD|CONDA|MAMBA|PYENV|VIRTUAL_ENV|UV|PIP|CASSTORE|BASH)(_.*)?|.*CACHE.*"
    r"|(HF|HUGGINGFACE|TORCH)_(HOME|HUB.*|XET.*|.*OFFLINE)|MPLCONFIGDIR|MPLBACKEND|DISPLAY|PYTHON.*"
    # The terminal and logs
    r"|TERM.*|TMUX.*|STY|COLUMNS|LINES|.*COLOR.*|LANG(UAGE)?|LC_.*|PAGER|EDITOR|PS\d|LESS.*|WINDOWID"
    r"|(JPY|JUPYTER|IPYTHON|VSCODE|PYTEST|COV|COVERAGE|PYDEVD|TQDM|WANDB|MLFLOW|OTEL)_.*"
    r"|(.*_)?(LOG|LOGS|LOGGING|VERBOSE|VERBOSITY|DEBUG|BACKTRACE|TELEMETRY|PROGRESS|OFFLINE)(_.*)?"
    # The scheduler and threads
    r"|(SLURM\w*|SRUN|SBATCH|PBS|LS[BF]|SGE|OMPI|PMIX?|I_MPI|MASTER|TORCHELASTIC|KUBERNETES|RAY|DASK"
    r"|CUDA|NVIDIA|NCCL|GLOO|ROCR|HIP|GITHUB|RUNNER|G?OMP|KMP|MKL|OPENBLAS|LOKY|JOBLIB|MALLOC)_.*"
    r"|(.*_)?(RANK|WORLD_SIZE|PARALLELISM|CPUS?|CPU_COUNT)|.*THREAD.*|CI|NSLOTS|JOB_ID|DO_NOT_TRACK"
    # Credentials and the way to a server
    r"|AWS_.*|.*_PROXY|SSL.*|OPENSSL.*|.*_CA_BUNDLE|NETRC",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def is_incidental(variable: str) -> bool:
    """Say whether a variable is of who and where a job is. It counts only if the project asks."""
    return bool(_INCIDENTAL.fullmatch(variable)) or hint_of(variable) is Hint.SECRET


def is_translated(code: CodeType) -> bool:
    """Say whether `torch.compile` has put this code in the place of a function's own."""
    return any(name.startswith(("__compiled_fn_", "__resume_at_")) for name in code.co_names)


# Values

_NOT_INPUTS = {
    "_thread": {"lock", "RLock"},
    "aiolimiter": {"AsyncLimiter"},
    "asyncio": {"Lock", "Condition", "Event", "Semaphore", "Barrier"},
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
_CONNECTION = re.compile(
    r"(ssl|socket|urllib3|requests|http\w*|aiohttp|botocore|grpc) "
    r"\w*(SSLContext|socket|Pool|PoolManager|Client|Session|Channel)"
)
LARGEST = 1 << 30
"""Past this many bytes, files that may or may not have been read are known by `stat` alone."""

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


def is_logger(value: Any) -> bool:
    """Say whether a value is `logging`, or a logger that does nothing but log."""
    kind: type = type(value)
    return value is logging or (
        package_of(kind.__module__) in ("logging", "loguru") and "Logger" in kind.__name__
    )


def is_unreadable_file(value: Any) -> bool:
    """Say whether a value is a closed or write-only file, which code can still open by its name."""
    is_standard = any(value is each for each in (sys.stdout, sys.stderr))
    return issubclass(type(value), io.IOBase) and not is_standard and is_no_input(value)


def position_of(value: Any) -> object:
    """Return what moves with each write to an open file that is no log. For other values, None."""
    kind: type = type(value)
    with suppress(OSError, ValueError, RuntimeError):
        if kind.__module__ == "_csv":
            methods = (each for each in gc.get_referents(value) if hasattr(each, "__self__"))
            return next((position_of(each.__self__) for each in methods), None)
        if ("h5py", "HLObject") in ancestry(kind) and value.file.mode != "r":
            value.file.flush()
            return stamp(value.file.filename)
        if is_unreadable_file(value) and not LOGS.search(f"/{getattr(value, 'name', '')}"):
            return value.tell()
    return None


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
    if kind is ContextVar:
        return ["ContextVar", value.get(None), _default_of(value)]
    if ("_thread", "_local") in bases:
        return [kind, value.__dict__]
    if ("ctypes", "CDLL") in bases:
        return ["CDLL", _shared_object(value._name)]
    for each in bases & databases.CONTENT.keys():
        return [kind.__name__, databases.CONTENT[each](value)]
    if ("networkx", "Graph") in bases:  # its data is under private names, and its views come and go
        views = {name for name in vars(value) if type(getattr(kind, name, None)) is cached_property}
        own = (pair for pair in vars(value).items() if pair[0] not in views)
        return [kind, {name.lstrip("_"): each for name, each in own if "cache" not in name}]
    if ("_regex", "Pattern") in bases:  # its compiled form differs between processes
        return ["regex", value.pattern, value.flags, value.named_lists]
    return ["Struct", value.format] if ("_struct", "Struct") in bases else None


def _default_of(variable: ContextVar[Any]) -> list[Any]:
    with suppress(LookupError):
        return [Context().run(variable.get)]
    return []


def _shared_object(name: Any) -> object:
    """Return the file that `ctypes` has loaded, unless that has been replaced since."""
    if "/" not in str(name) or not os.path.isfile(name):
        return name
    if is_newer_than_the_process(name):
        with open("/proc/self/maps") as maps:
            if f" {os.stat(name).st_ino} " not in maps.read():
                return unknown("ctypes")
    return File(name)


def has_an_open_figure() -> bool:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return bool(helpers and helpers.Gcf.figs)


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


def holds_data(kind: type) -> bool:
    """Say whether an object gives access to data that the statement which made it does not show."""
    return any(hasattr(kind, name) for name in ("execute", "get_nowait", "fileno"))


def holds_a_connection(value: Any) -> bool:
    """Say whether an object is a client of some server, as far as a search of its parts shows."""
    level, seen = [value], set[int]()
    for _ in range(6):
        for kind in set(map(type, level)):
            if any(_CONNECTION.fullmatch(f"{home} {name}") for home, name in ancestry(kind)):
                return True
        parts = (
            part
            for each in level
            if type(each) is dict or not callable(each) or each is value
            for part in (each if type(each) is dict else attributes_of(each)).values()
        )
        level = [each for each in islice(parts, 1000) if id(each) not in seen]
        level = [each for each in level if type(each) is not ModuleType and not is_no_input(each)]
        seen.update(map(id, level))
    return False


def is_unordered(kind: type) -> bool:
    """Say whether a library's collection has its items in the order of their hashes."""
    return package_of(kind.__module__) in ("rpds", "immutables", "pyrsistent") and any(
        word in kind.__name__ for word in ("Map", "Set")
    )


def is_lazy(kind: type) -> bool:
    return _is_among(kind, _LAZY)


def is_generator(kind: type) -> bool:
    return _is_among(kind, _GENERATORS)


def is_undrawn(generator: Any) -> bool:
    """Say whether a `random.Random` is as seeding leaves it."""
    _, (first, *_, position), _ = generator.getstate()
    return bool(first == 1 << 31 and position == 624)


def resolved_config(config: Any) -> Any:
    """Return an OmegaConf node as plain data. A field that cannot be resolved stays as written."""
    omegaconf = sys.modules["omegaconf"]
    plain = omegaconf.OmegaConf.to_container(config)
    for key in list(plain) if isinstance(plain, dict) else range(len(plain)):
        with suppress(omegaconf.errors.OmegaConfBaseException):
            item = config[key]
            plain[key] = resolved_config(item) if omegaconf.OmegaConf.is_config(item) else item
    return plain


MODE = "training"


def is_an_encoder(kind: type) -> bool:
    """Such a model is loaded partly in training mode, and each `encode` calls `eval` first."""
    return package_of(kind.__module__) == "sentence_transformers"


@lru_cache(maxsize=1024)
def reads_its_mode(kind: type) -> bool:
    """Say whether a module of torch's behaves otherwise in training mode, as dropout does."""
    bases = (base for base in kind.__mro__ if base.__module__ != "torch.nn.modules.module")
    members = (each for base in bases for each in vars(base).values())
    functions = (inspect.unwrap(each) for each in members if inspect.isfunction(each))
    return any(MODE in each.__code__.co_names for each in functions if inspect.isfunction(each))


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
        getattr(tokenizer, "encode_special_tokens", False),
    ],
    ("sentencepiece", "SentencePieceProcessor"): lambda model: model.serialized_model_proto(),
    ("tiktoken", "Encoding"): lambda encoding: None,  # its attributes say it all
}


# Settings of the whole process


class Setting(NamedTuple):
    module: str
    """It counts once this module's code has run, or the project's code has named the module."""
    changed: Callable[[Any], object]
    """Given that module, this returns whatever is not as it is after an import."""
    names: tuple[str, ...] = ()
    """If there are any, it counts instead once the project's code mentions one."""
    is_costly: bool = False
    """Whether it is looked at only once it counts. A build that changes it is unseen."""


def _pandas_options(_: Any, *, shown: bool = False) -> dict[str, Any]:
    config, found = sys.modules["pandas._config.config"], {}
    for name, option in config._registered_options.items():
        if name.startswith(("display.", "styler.", "plotting.")) == shown:
            value = config._global_config
            for part in name.split("."):
                value = value[part]
            if value != option.defval:
                found[name] = value
    return found


def _differing(now: dict[str, Any], default: dict[str, Any]) -> dict[str, Any]:
    return {name: now[name] for name in default if now[name] != default[name]}


def _decimal_context(decimal: Any) -> object:
    context = decimal.getcontext()
    now = context.prec, context.rounding, context.Emin, context.Emax
    traps = sorted(each.__name__ for each, is_on in context.traps.items() if is_on)
    is_default = now == (28, decimal.ROUND_HALF_EVEN, -999_999, 999_999)
    return None if is_default and traps == _TRAPS else (now, traps)


_TRAPS = ["DivisionByZero", "InvalidOperation", "Overflow"]
_PRINTING = {"precision": 8, "threshold": 1000, "edgeitems": 3, "linewidth": 75, "suppress": False}

SETTINGS = {
    "pandas options": Setting("pandas", _pandas_options),
    "pandas display options": Setting(
        "pandas.io.formats.format", lambda pandas: _pandas_options(pandas, shown=True)
    ),
    "numpy print options": Setting(
        "numpy._core.arrayprint", lambda module: _differing(module.get_printoptions(), _PRINTING)
    ),
    "sklearn config": Setting(
        "sklearn",
        lambda sklearn: _differing(
            sklearn.get_config() | {"display": "diagram"}, sklearn._config._global_config
        ),
    ),
    "torch default dtype": Setting(
        "torch", lambda torch: str(torch.get_default_dtype()).removeprefix("torch.float32")
    ),
    "decimal context": Setting("decimal", _decimal_context),
    "duckdb tables": Setting(
        "duckdb",
        lambda duckdb: databases.of_duckdb(duckdb.default_connection(), hashed=True),
        tuple(f"duckdb.{name}" for name in ("sql", "execute", "query", "table", "view", "cursor")),
        is_costly=True,
    ),
    "time zone": Setting(
        "time",
        lambda _: (time.tzname, time.timezone, time.altzone),
        (
            "fromtimestamp",
            "timestamp",
            "astimezone",
            "localtime",
            "mktime",
            "ctime",
            "tzname",
            "time.strftime",
        ),
    ),
}
