import os
import sys

# The ranks of the distributed tests talk over loopback alone.
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
