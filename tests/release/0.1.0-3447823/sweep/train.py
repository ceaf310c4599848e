import os
import sys

if sys.argv[2] == "10" and not os.path.exists("mended"):
    raise ValueError("loss is nan")
print("trained with", sys.argv[2], os.environ.get("SEED"))
