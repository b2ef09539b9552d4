"""Runs OpenCL in Oclgrind, a simulated device that logs races and accesses out of bounds."""

import functools
import multiprocessing
import os
import re
import tempfile
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

from tests import support


def run(function, *args):
    """Call a function in a process whose only device is Oclgrind. Give its result and the log.

    Oclgrind never fails a call, so the log must be read. If the function raises, so does this.
    """
    try:
        return _process().submit(_logged, function, *args).result()
    except BrokenExecutor:
        _process.cache_clear()
        raise


@functools.cache
def _process():
    prefix = Path(support.find_program("oclgrind")).resolve().parents[1]
    driver = next(prefix.glob("lib*/**/liboclgrind-rt-icd.*"))
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _choose_driver, (driver,))


def _choose_driver(driver):
    os.environ.update(OCL_ICD_VENDORS=str(driver), DATAFLOW_OPENCL_DEVICE="oclgrind")
    os.environ.update(OCLGRIND_DATA_RACES="1", OCLGRIND_UNIFORM_WRITES="1")
    os.environ.update(OCLGRIND_NUM_THREADS="1")  # else its own threads may hide a race
    os.environ.update(OCLGRIND_MAX_ERRORS=str(2**30))  # after so many it falls silent for good
    warnings.simplefilter("ignore")


def _logged(function, *args):
    with tempfile.TemporaryFile("w+") as log:
        kept = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            result = function(*args)
        except Exception as error:
            log.seek(0)
            error.add_note(f"Oclgrind's log: {log.read(2000)}")
            raise
        finally:
            os.dup2(kept, 2)
            os.close(kept)
        log.seek(0)
        return result, re.sub(r"\d+ warnings? generated.\n", "", log.read())  # its compiler's count
