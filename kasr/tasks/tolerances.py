"""How far an export may be from the model that it came from."""

from kasr.errors import ExportError

MAX_LOG_PROB_ERROR = 1e-3
#: Two choices this close are a tie, which float32 rounding may decide either way.
TIE = 2e-5
#: A deep model magnifies rounding. Its export may be off by this many times what rounding alone does to it, at most.
SENSITIVITY_FACTOR, MAX_SENSITIVE_ERROR = 10, 0.1
#: For int8: the mean share of an output's probability that may move to other classes.
MAX_PROBABILITY_SHIFT = 0.1


def require_int8_match(
    keras_wer: float | None, export_wer: float | None, rows: int, shift: float, max_wer_increase: float
) -> None:
    if keras_wer is not None and export_wer is not None:
        if 100 * (export_wer - keras_wer) > max_wer_increase + 1e-9:
            raise ExportError(
                f"int8 raises the WER on {rows} clips from {keras_wer:.2%} to {export_wer:.2%}; the limit is "
                f"{max_wer_increase:g} points. It was not kept. Export without --int8, or raise --max-wer-increase."
            )
        if keras_wer < 0.9:
            return  # Past that, the WER has too little room to rise to show any damage.
    if not shift <= MAX_PROBABILITY_SHIFT:
        raise ExportError(
            f"int8 moves {shift:.0%} of each frame's probability; the limit is "
            f"{MAX_PROBABILITY_SHIFT:.0%}. It was not kept. Export without --int8."
        )
