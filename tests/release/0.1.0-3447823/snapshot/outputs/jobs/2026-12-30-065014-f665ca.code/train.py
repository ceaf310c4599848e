import sys

import model

with open(sys.argv[1]) as config:
    print(model.NAME, config.read().strip())
