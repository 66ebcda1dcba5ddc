import subprocess
import sys

CALLER = """
from beliefkit.framework.kernels import kernel
from beliefkit.rates import RATE

@kernel
def interest(amount):
    return RATE * amount
"""
RUN = """
import beliefkit
beliefkit.__path__.append(".")
from beliefkit.caller import interest
print(interest(100), len(interest.stats.cache_hits))
"""


def test_a_cached_kernel_is_reused_only_until_a_file_that_it_imports_changes(tmp_path):
    def run(rate):
        (tmp_path / "rates.py").write_text(f"RATE = {rate}")
        command = [sys.executable, "-B", "-c", RUN]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    assert [run(2), run(2), run(3)] == [["200", "0"], ["200", "1"], ["300", "0"]]
