import os
import sys

import torch

# The ranks of the distributed tests talk over loopback alone.
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
