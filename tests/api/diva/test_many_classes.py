"""A calibrated fit of very many classes fits in a laptop's memory."""

import subprocess
import sys

import pytest

FIT = """
import re
import numpy as np
import unbraid

random = np.random.default_rng(0)
y = np.arange(6000) % 1000
X = random.normal(size=(1000, 64))[y] + random.normal(size=(6000, 64))
diva = unbraid.DIVA(max_steps=60, random_state=0, progress=False, device="cpu")
diva.fit(X, y, random.integers(4, size=6000))
assert diva.training_sites_.temperature is not None
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])  # getrusage counts the parent too
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory in other units")
def test_a_thousand_classes_take_under_a_gigabyte():
    kilobytes = int(subprocess.run([sys.executable, "-c", FIT], capture_output=True, check=True).stdout)
    assert kilobytes < 2**20
