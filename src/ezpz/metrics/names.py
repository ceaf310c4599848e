"""What a number's name says of it. Names are in lower case, with no spaces."""

import re

TRAINING = r"train(?:ing)?"
EVALUATION = r"val(?:id(?:ation|ating)?)?|eval(?:uation|uating)?|test(?:ing)?|dev"
# These name a result whatever its value. The others also name settings, which are whole numbers.
_COSTS = "loss|ppl|perplexity|nll|bpb|bpc|mae|mse|rmse|wer|cer|fid"
_GAINS = "acc|accuracy|f1|auc|auroc|auprc|r2|recall|bleu|rouge|psnr|ssim|m?iou|dice|map|reward"
_RESULTS = f"{_COSTS}|{_GAINS}|elbo|top[-_]?[15]"
_MAY_BE_RESULTS = "score|return|precision|objective|cost|metric"
_QUALIFIER = rf"{TRAINING}|{EVALUATION}|final|best|avg|average|mean|total|epoch|step|running"
_RESULT = rf"(?:{_RESULTS}|(?P<weak>{_MAY_BE_RESULTS}))(?:[@_]?\d+)?(?:[/_](?:{_QUALIFIER}))*"

MENTIONS_A_RESULT = rf"{_RESULTS}|{_MAY_BE_RESULTS}|error"
# `policy_loss`, but not `loss_weight` or `target_loss`.
RESULT = re.compile(rf"(?!(?:target|min|max|desired|goal|use|log)_)(?:.*[\W_])?{_RESULT}")
# `val_loss`, which no program would choose as the name of a setting.
PLAIN_RESULT = re.compile(
    rf"(?:(?:{_QUALIFIER})[/_])*{_RESULT}|(?:{TRAINING}|{EVALUATION})[/_]err(?:or)?"
)
OF_EVALUATION = re.compile(
    rf"(?:{EVALUATION})[/_](?!.*(?:split|ratio|frac|size|weight|interval|every|freq|lr$))"
)
HAS_PHASE = re.compile(rf"(?<![a-z])(?:{TRAINING}|{EVALUATION})(?![a-z])")
LOSS = re.compile(r"(?i)(?!best|min)(?:.*[\W_])?loss(?:/.*|_(?:step|epoch|train))?")

_OF = r"(?:(?:global|train|trainer|current|cur|opt|optimizer)[/_.]?)*"
STEP = re.compile(
    rf"_?{_OF}(?:step|iter|iteration|itr|it|update|num_updates|(?:num|total)_timesteps)"
)
EPOCH = re.compile(rf"{_OF}(?:epoch|ep)")
BATCH = re.compile(r"batch(?:_idx)?")  # within an epoch
# A text under one of these names says which of several things a line or a row measures.
VARIANT = "head|task|dataset|domain|loader|lang|language|model|env|agent"
# They may change, and yet measure nothing.
NO_METRIC = re.compile(
    r"(?:.*[/_])?(?:rank|pid|gpu|node|seed|id|idx|index|fold|trial|layer|line|port|eta|v_num"
    r"|version|timestamp|wall_time|date|episode|epochs?|steps|iters|batch|batch_size|hp_metric)"
    rf"|unnamed.*|{TRAINING}|{EVALUATION}|"
)


def is_sure(name: str, value: float) -> bool:
    """Tell whether a number beside a step is a metric, even if it never changes."""
    result, is_whole = RESULT.fullmatch(name), value % 1 == 0
    if result and not result["weak"]:
        return True
    return not is_whole and bool(result or OF_EVALUATION.match(name))


def higher_is_better(name: str) -> bool:
    words = re.split(r"[\W_]+", name.lower())
    is_cost = any(re.fullmatch(rf"{_COSTS}|losses|err(or)?", word) for word in words)
    gain = rf"({_GAINS}|top|rew|precision|return|score)\d*"
    return not is_cost and any(re.fullmatch(gain, word) for word in words)


def with_phase(name: str, phase: str, joint: str = "_") -> str:
    """Keep an evaluation's numbers apart from the training's of the same name."""
    is_evaluation = re.fullmatch(EVALUATION, phase)
    return f"{phase}{joint}{name}" if is_evaluation and not HAS_PHASE.search(name.lower()) else name
