"""Objects in cycles note their results in thread-local state, in a program that mostly sleeps."""

import gc
import threading
import time

local = threading.local()
local.results = []


class Trial:
    def __init__(self, number):
        self.number, self.cycle = number, self

    def __del__(self):
        local.results.append(self.number)


gc.set_threshold(20)
for number in range(300):
    Trial(number)
    time.sleep(0.03)
gc.collect()
print(sorted(local.results) == list(range(300)))
