"""Run by path on each node, without site-packages: __main__.py TASK"""

import os
import sys

sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 3)))

from ezpz.stage import node

node.main(node.Task.decode(sys.argv[1]))
