"""Timeouts that several scheduling decisions share."""

from ..times import MINUTE

# A new node that is not usable after this long is treated as broken.
NODE_START_TIMEOUT = 25 * MINUTE
TYPICAL_NODE_START = 5 * MINUTE
# The longest that a group's nodes are held for it, which allows for one to be replaced.
GATHERING_TIMEOUT = 2 * NODE_START_TIMEOUT + 5 * MINUTE
POD_SCHEDULING_TIMEOUT = 3 * MINUTE
# For warm pods and CI runners. A reservation's pod gets longer.
POD_START_TIMEOUT = 30 * MINUTE
