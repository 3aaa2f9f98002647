"""The one way that tests and experiments start Ray.

Ray's head asks three cloud metadata addresses at start-up, even with usage reports off, unless
~/ray_bootstrap_config.yaml exists. And `ray stop` kills by name, so we never call it.
"""

import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster

from tests.support.needs import need_isolation

NODE = {"node_ip_address": "127.0.0.1", "object_store_memory": 300 << 20}


@dataclass(frozen=True)
class RunningCluster:
    address: str
    stores: list[Path]  # each worker node's $CASSTORE_DIR
    kill: object  # a function that kills the worker node with that number


@contextlib.contextmanager
def launch(workers, environment):
    """Connect to a new cluster: a head that runs no tasks, and `workers` nodes of two CPUs.

    Node `n` has the resource `node<n>`. Until the cluster ends, subprocesses find it too.
    """
    need_isolation()
    with contextlib.ExitStack() as stack:
        # Ray puts sockets here, and their paths must be short.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")))
        (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        private = {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        # Without this, Ray finds its own address by asking for the route to a public one.
        private["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        private["RAY_kill_idle_workers_interval_ms"] = "0"  # a new worker imports for seconds
        private["RAY_worker_niceness"] = "0"  # at Ray's 15, they starve beside another suite
        for name, value in {**environment, **private}.items():
            patch.setenv(name, str(value))
        patch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)

        cluster = Cluster()
        stack.callback(cluster.shutdown)
        cluster.add_node(num_cpus=0, include_dashboard=False, **NODE)
        stores = [home / f"store{n}" for n in range(workers)]
        nodes = []
        for n, store in enumerate(stores):
            own = {"resources": {f"node{n}": 100}, "env_vars": {"CASSTORE_DIR": str(store)}}
            nodes.append(cluster.add_node(num_cpus=2, **own, **NODE))
        patch.setenv("RAY_ADDRESS", cluster.address)
        stack.callback(ray.shutdown)
        ray.init(cluster.address, _node_ip_address="127.0.0.1")
        yield RunningCluster(
            cluster.address, stores, lambda n: cluster.remove_node(nodes[n], False)
        )
