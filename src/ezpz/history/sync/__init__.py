"""Getting every rank's updates to rank 0, without a collective and without making a rank wait.

`History.update` appends to its Recorder's queue. One background thread in each process does the
rest (background.py):

1. steps.py gives each update a position, so that the ranks' updates can be matched.
2. On ranks above 0, sender.py batches the records into a message (messages.py). It leaves that
   under the rank's key in torch's store (store_channel.py), once rank 0 has taken the last one.
   With no records it sends a heartbeat, which says whether the rank is busy, waiting or ending.
3. On rank 0, collector.py takes the messages and finds each record's History. merge.py adds the
   record to a row, which is written when all ranks have added to it, or after a short while.
4. At `finalize` and at exit, rank 0 waits for the last records; peers.py decides for how long.
   Then it writes `closed` under each key, and the other ranks stop sending.

Matching by source line and by metric names is a best effort. `step=` is the supported way, and
no further matching rules should be added.
"""
