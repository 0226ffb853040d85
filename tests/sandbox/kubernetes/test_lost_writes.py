from itertools import count

import pytest

from gpufleet.sandbox.kubernetes.lost_writes import LostWrites


@pytest.mark.parametrize(
    ("apart", "pods", "nodes", "lost"), [(0.01, 8, 1, 10), (1, 8, 1, 0), (0.01, 1, 1, 0), (0.01, 8, 8, 0)]
)
def test_changes_are_lost_only_among_the_pods_of_one_node_that_change_together(apart, pods, nodes, lost):
    losses = LostWrites(count(step=apart).__next__)
    changes = [{"metadata": {"uid": each % pods}, "spec": {"nodeName": each % nodes}} for each in range(40)]
    assert sum(map(losses.loses, changes)) == lost
