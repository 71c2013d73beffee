"""usage: pytorch_suite.py BACKEND AS RESULTS.json [PATTERN...]

Runs on BACKEND the tests that PyTorch's wheel carries for the backend AS, with three ranks.
It saves each one's outcome: "passed", "skipped" or its traceback.
"""

import json
import multiprocessing
import os
import sys
import unittest
from pathlib import Path

backend, posing_as, results, *patterns = sys.argv[1:]

# The suite picks its tests by this name as it is imported.
os.environ |= {"BACKEND": posing_as, "WORLD_SIZE": "3", "OMP_NUM_THREADS": "1"}
from torch.testing._internal import common_distributed  # noqa: E402

# It would skip the tests of subgroups with fewer than eight ranks, though they need three.
common_distributed.skip_if_small_worldsize = lambda test: test
from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

os.environ["BACKEND"] = suite.BACKEND = backend


class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # A rank that is forked need not import PyTorch again.
        self._start_processes(multiprocessing.get_context("fork").Process)

    def run_test(self, name, pipe):
        assert suite.dist.get_backend() == backend
        # These use the group that is there, but build no model for a name that they do not know.
        if name.startswith("test_accumulate_gradients_no_sync"):
            suite.BACKEND = posing_as
        super().run_test(name, pipe)


loader = unittest.TestLoader()
loader.testNamePatterns = [f"*.{pattern}" for pattern in patterns] or None
outcomes = dict.fromkeys(loader.getTestCaseNames(Tests), "passed")
result = unittest.TextTestRunner(verbosity=2).run(loader.loadTestsFromTestCase(Tests))
outcomes |= {test._testMethodName: "skipped" for test, _ in result.skipped}
outcomes |= {test._testMethodName: trace for test, trace in result.errors + result.failures}
Path(results).write_text(json.dumps(outcomes, indent=1))
