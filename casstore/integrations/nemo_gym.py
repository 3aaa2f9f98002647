"""NeMo Gym's data preparation, for datasets in a folder that the user cannot write to."""

import copy
import inspect
import json
import os
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import casstore

from ._versions import require
from .sidecar import Sidecar, keep_sidecar

require("nemo_gym", extra="nemo-gym", at_least="0.7", below="0.8")

from nemo_gym import _resolve_under_cwd_or_install, train_data_utils  # noqa: E402
from nemo_gym.config_types import DatasetConfig  # noqa: E402

REF_PREFIX = "nemo-gym/"


class TrainDataProcessor(train_data_utils.TrainDataProcessor):
    """Gym's processor, with each dataset's metrics and prepared rows kept in `store`.

    What it writes to `output_dirpath` is unchanged. `store` defaults to `casstore.Store()`.
    """

    _store: casstore.Store
    _prepared: dict[str, casstore.Artifact]  # leased, as Gym reads them by path after we return

    def __init__(self, store: casstore.Store | None = None) -> None:
        super().__init__()
        self._store = casstore.Store() if store is None else store
        self._prepared = {}

    def validate_samples_and_aggregate_metrics(
        self, server_instance_configs: list[Any], overwrite_metrics_conflicts: bool
    ) -> dict[str, Any]:
        totals: defaultdict[str, Any] = defaultdict(train_data_utils.DatasetMetrics)
        conflicts = []
        for server in server_instance_configs:
            hook = self._dataset_metrics_hook_for(server, server_instance_configs)
            for dataset in server.datasets:
                state = self._validate_samples_and_aggregate_metrics_single_dataset(dataset, hook)
                totals[dataset.type].add(state.metrics)
                try:
                    kept = self._keep(dataset, state.metrics, hook, overwrite_metrics_conflicts)
                except casstore.Conflict as conflict:
                    conflicts.append(str(conflict))
                else:
                    print(
                        f"Aggregate metrics for {dataset.jsonl_fpath} {kept.outcome}: {kept.path}"
                    )
        if conflicts:
            advice = "to overwrite, run with +overwrite_metrics_conflicts=true"
            raise casstore.Conflict("\n".join(conflicts), advice=advice)
        return dict(totals)

    def _keep(self, dataset: Any, metrics: Any, hook: Any, overwrite: bool) -> Sidecar:
        not_in_sidecar = {"agent", "taskset"}
        if isinstance(dataset, DatasetConfig):
            not_in_sidecar |= {"prepare_script", "prepare_dependencies"}
        declared = dataset.model_dump(mode="json", exclude=not_in_sidecar)
        path = Path(dataset.jsonl_fpath)
        return keep_sidecar(
            self._store,
            f"{REF_PREFIX}metrics",
            _resolve_under_cwd_or_install(path),
            declared | metrics.aggregate().model_dump_for_output(),
            config={**dataset.model_dump(mode="json"), "metrics_hook": _source_of(hook)},
            beside=path.with_name(f"{path.stem}_metrics.json"),
            matches=self._metrics_match,
            overwrite=overwrite,
        )

    def _metrics_match(self, recorded: Any, metrics: Any) -> bool:
        """Gym's own tolerant comparison, which reads one file and may write another beside it."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "metrics.json")
            path.write_text(json.dumps(recorded))
            return self._validate_aggregate_metrics(metrics, path) is None

    def _collate_samples_single_type(
        self, type: str, server_instance_configs: list[Any], task_data_validation: str = "warn"
    ) -> list[Path]:
        """Rows are prepared anew in each run, since that is also when Gym validates them."""
        servers = copy.deepcopy(server_instance_configs)
        declared = [(s.name, d) for s in servers for d in s.datasets if d.type == type]
        description = [
            {
                "server": server,
                "dataset": casstore.File(_resolve_under_cwd_or_install(dataset.jsonl_fpath)),
                "config": dataset.model_dump(mode="json"),
            }
            for server, dataset in declared
        ]
        with self._store.stage() as stage:
            for number, (_, dataset) in enumerate(declared):
                link = stage.scratch / f"{number}.jsonl"
                dataset.jsonl_fpath = _Redirected(dataset.jsonl_fpath, link)
            paths = super()._collate_samples_single_type(type, servers, task_data_validation)
            members = [path.rename(stage.dir / path.name).name for path in paths]
            artifact = stage.publish(f"{REF_PREFIX}prepared/{type}", description, overwrite=True)
        self._prepared[type] = artifact
        return [artifact.path(member) for member in members]


class _Redirected(os.PathLike[str]):
    """Opens as a link to the dataset, so that Gym writes beside the link; prints as the dataset."""

    def __init__(self, dataset: str | Path, link: Path) -> None:
        link.symlink_to(_resolve_under_cwd_or_install(dataset))
        self._dataset, self._link = dataset, link

    def __fspath__(self) -> str:
        return str(self._link)

    def __str__(self) -> str:
        return str(self._dataset)


def _source_of(hook: Any) -> casstore.File | None:
    module = inspect.getmodule(hook) if hook else None
    return casstore.File(module.__file__) if module and module.__file__ else None
