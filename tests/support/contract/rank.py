"""One rank of the contract test: `python -m tests.support.contract.rank FRONT_END FOLDER CASE...`."""

import faulthandler
import importlib
import sys
import time
import traceback
from pathlib import Path

from tests.support.contract.case import RANKS, Case
from tests.support.contract.front_ends import FRONT_ENDS
from tests.support.contract.outcomes import Outcome, Outcomes

CASE_TIMEOUT_S = 180
PEER_TIMEOUT_AFTER_ERROR_S = 20


def run_case(programs, case, rank, computes_reference):
    outcome = Outcome()
    try:
        outcome.trained = getattr(programs, case.program)(rank, **case.options)
        if computes_reference and isinstance(case, Case):
            outcome.reference = getattr(programs, case.reference)(**case.options)
    except Exception as error:
        outcome.error = str(error)
        outcome.traceback = traceback.format_exc()
    return outcome


def main(front_end_name, folder, *case_names):
    front_end = FRONT_ENDS[front_end_name]
    outcomes = Outcomes(Path(folder))
    programs = importlib.import_module(front_end.programs)
    programs.hvd.init()
    rank = programs.hvd.rank()
    for index, name in enumerate(case_names):
        if rank == 0:
            outcomes.running_case_path.write_text(name)
        faulthandler.dump_traceback_later(CASE_TIMEOUT_S, exit=True)
        outcome = run_case(programs, front_end.cases[name], rank, computes_reference=index % RANKS == rank)
        outcomes.write(name, rank, outcome)
        if outcome.error is not None:
            # The other rank may wait for this one in a collective that will never come.
            faulthandler.dump_traceback_later(PEER_TIMEOUT_AFTER_ERROR_S, exit=True)
        while outcomes.missing_ranks(name):
            time.sleep(0.005)
        if any("Horovod has been shut down" in (each.error or "") for each in outcomes.read(name)):
            break
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main(*sys.argv[1:])
