"""Time that a user's own program spends on other things than training, between its steps."""

from hvbench import units
from hvbench.analysis.evidence import Evidence
from hvbench.analysis.measures.steps import mean_of
from hvbench.analysis.suspects.finding import Finding, per_step, ranks_text, where


def user_code(evidence: Evidence) -> Finding | None:
    in_loop_s = evidence.delay_by(evidence.user_code_s)
    between_loops_s = mean_of(evidence.between_loops_s)
    cost_s = in_loop_s + between_loops_s
    if evidence.on_gpus and (busy_share := evidence.gpu_busy_share) is not None:
        # A GPU goes on with the work that it was given, and loses only the time for which it stands idle.
        cost_s = min(in_loop_s, (1 - busy_share) * evidence.mean_step_s) + between_loops_s
    if not cost_s > 0:
        return None

    sentences = []
    ranks = []
    means_s = evidence.means("user_code_s")
    if in_loop_s >= between_loops_s / 4:
        ranks = where(means_s >= means_s.max() / 2)
        sentences.append(
            f"Your own code, after `run.log` or in Keras's loop and other callbacks, takes "
            f"{per_step(evidence, means_s.max())} on {ranks_text(evidence, ranks)}."
        )
    if between_loops_s >= in_loop_s / 4:
        total = units.duration(evidence.between_loops_s.sum())
        sentences.append(f"Between epochs, {total} went by that were not marked as evaluation or saving.")
    advice = "`py-spy record --idle --pid PID` shows the line. Run it less often, or in another thread."
    return Finding("user_code", cost_s, " ".join(sentences), advice, ranks)
