"""The names of torch-dist-utils, on ezpz's process groups."""

from ezpz import all_gather_into_new as all_gather_into_new
from ezpz import all_gather_object as all_gather_object
from ezpz import broadcast_object as broadcast_object
from ezpz import broadcast_tensors as broadcast_tensors
from ezpz import cleanup_distributed as cleanup_distributed
from ezpz import do_in_local_order as do_in_local_order
from ezpz import do_in_order as do_in_order
from ezpz import gather_object as gather_object
from ezpz import get_device as get_device
from ezpz import get_local_group as get_local_group
from ezpz import init_distributed as init_distributed
from ezpz import on_local_rank_0 as on_local_rank_0
from ezpz import on_rank_0 as on_rank_0
from ezpz import print0 as print0
from ezpz import printl0 as printl0
from ezpz import scatter_objects as scatter_objects
