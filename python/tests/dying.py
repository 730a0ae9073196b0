"""`python -m geoattn.train`, with rank 1 killed in step 6 of the first attempt, and rank 0 in step 8 of the second."""

import os
import runpy
import signal

from geoattn.train._learner import Learner

step = Learner.step


def step_or_die(learner, done, *arguments):
    if (os.environ["TORCHELASTIC_RESTART_COUNT"], os.environ["RANK"], done + 1) in [("0", "1", 6), ("1", "0", 8)]:
        print("killed in step", done + 1, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return step(learner, done, *arguments)


Learner.step = step_or_die
runpy.run_module("geoattn.train", run_name="__main__")
