"""Two Ray nodes on loopback. It prints its address, and kills the second node at a line of input.

`ray start` cannot do this: it refuses a second node in Ray's loopback mode, and outside that mode it listens
on every interface. Ray's own `Cluster` starts the same processes.
"""

import os
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

# Even with usage statistics off, the head asks cloud metadata addresses unless it finds this file, and posts
# one report unless that has no address to go to.
os.environ["RAY_USAGE_STATS_REPORT_URL"] = "nowhere"
assert (Path.home() / "ray_bootstrap_config.yaml").exists()
assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"

NODE = {"num_cpus": 1, "object_store_memory": 80_000_000, "include_log_monitor": False}
QUICK_TO_NOTICE = {"health_check_period_ms": 200, "health_check_initial_delay_ms": 0}
# By default Ray's workers run at niceness 15, and get a thirtieth of a core that they share with other tests.
FAIR_SHARE = {"worker_niceness": 0}
cluster = Cluster()
cluster.add_node(**NODE, include_dashboard=False, _system_config=QUICK_TO_NOTICE | FAIR_SHARE)
second = cluster.add_node(**NODE)
print(cluster.address, flush=True)
for _ in sys.stdin:
    cluster.remove_node(second, allow_graceful=False)
    print("killed", flush=True)
cluster.shutdown()
