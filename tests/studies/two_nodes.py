"""What test_cluster runs, in a network of its own, on a cluster that it starts and stops."""

import fcntl
import json
import socket
import struct
import sys
import threading
import time
from pathlib import Path

import tenon
from tenon.cli.main import main
from tests.environments import Drifting
from tests.support import small_ppo, weights

STEPS = 2560


def bring_loopback_up():
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH14x", b"lo", up))


def step_on(address):
    with tenon.Agent(Drifting, small_ppo(), ray=address) as agent:
        spread, workers = weights(agent.learn(256)), agent.workers
    alone = weights(tenon.Agent(Drifting, small_ppo()).learn(256))
    return {"workers": workers, "same": bool((spread == alone).all())}


def study_while_a_node_dies(cluster, node):
    logs, kept = [Path(f"run/seed-{seed}/metrics.jsonl") for seed in (0, 1)], []

    def kill():
        while not all(log.exists() and log.read_text().count("\n") for log in logs):
            time.sleep(0.05)
        time.sleep(0.5)
        kept.extend(log.read_text().splitlines()[0] for log in logs)
        cluster.remove_node(node, allow_graceful=False)

    threading.Thread(target=kill, daemon=True).start()
    line = "train --env tests.environments:Slow --rollout-steps 16 --epochs 4 --learning-rate 3e-3"
    code = main([*f"{line} --steps {STEPS} --seeds 0-1 --out run --ray".split(), cluster.address])
    return {"code": code, "first_lines": kept}


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex() if name != "lo"]:
        sys.exit("The network has more than a loopback.")
    bring_loopback_up()
    if "--probe" not in sys.argv:
        import ray
        from ray.cluster_utils import Cluster

        small = {"num_cpus": 1, "object_store_memory": 10**8}
        cluster = Cluster(True, head_node_args=small | {"include_dashboard": False})
        try:
            # Ray takes a node's word for its GPUs. The other node must get a run all the same.
            node = cluster.add_node(**small, num_gpus=1)
            found = step_on(cluster.address) | study_while_a_node_dies(cluster, node)
            Path("found.json").write_text(json.dumps(found))
        finally:
            ray.shutdown()
            cluster.shutdown()
