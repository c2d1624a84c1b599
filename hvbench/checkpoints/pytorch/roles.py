"""What each tensor is for. The structure tells for pickled modules and for optimizers; otherwise the names must."""

import re
from collections import Counter, defaultdict

from hvbench.checkpoints.model import Role
from hvbench.checkpoints.pytorch.views import Found

_WRAPPERS = re.compile(r"^((model|module|_orig_mod|net|network|weights|(model_|net_)?state(_dict)?)\.)+")
_OPTIMIZER = re.compile(r"(\w+_)?(optim|optimi[sz]ers?)(_\w+|[A-Z\d]\w*)?")
_SHORT_OPTIMIZER = re.compile(r"(\w+_)?opt(_\w+|[A-Z\d]\w*)?")
_SLOT = re.compile(r"(max_)?exp_avg(_sq)?(_row|_col)?|momentum_buffer|square_avg")
_MASTER_COPY = re.compile(r"fp32_(flat_)?groups|fp32_from_fp16|(master|main)_(param|weight)", re.IGNORECASE)
_RANDOM_STATE = re.compile(r"(^|_)(rng|random_states?|randomstate)(_|$)", re.IGNORECASE)
_BOOKKEEPING = re.compile(
    r"(\w+_)?(sched(uler)?s?|scaler|callbacks|loops|hyper_parameters|hparams|args|config|cfg|metrics|history|loss(es)?"
    r"|acc|accuracy|scores?|epoch|steps?|lr|sampler|dataloader|grads|gradients)(_state(_dict)?|_states|_\d+)?",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r".*\..*|weight|bias")
_BUFFER = re.compile(
    # Running statistics, and what attention keeps of positions.
    r"running_(mean|var)|(original_)?inv_freq|(cos|sin)_cached|freqs_cis|pe|masked_bias|(\w+_)?mask|tril"
    # The scales of quantised weights, and spectral norm's vectors.
    r"|(weight|input|[kv])_scale(_inv)?|(weight_)?zero_point|qzeros|g_idx|SCB|(nested_)?(absmax|quant_map)"
    r"|bitsandbytes__\w+|weight_u|_u|_v"
)
# Each of these is a parameter's name too, unless the second lies beside it.
_BUFFERS_BY_NEIGHBOUR = {"scale": "zero_point", "scales": "qzeros", "weight_v": "weight_u"}
_COPY = re.compile(
    r"(^|_)(ema\d*|swa|avg|averaged?|shadow|best)(_|$)|^current_model_state$|^model_?ema|^emamodel", re.IGNORECASE
)
_NUMBERS = re.compile(r"b?float|complex|qu?int")
_PACKED_NUMBERS = ("int8", "uint8")


def unwrapped(name: str) -> str:
    """A name without what a checkpoint, DDP or torch.compile has put before it: fc.bias for model.module.fc.bias."""
    return _WRAPPERS.sub("", name)


def roles_of(found: list[Found]) -> list[Role]:
    names = {tensor.name for tensor in found}
    roles = [_role_alone(tensor, names) for tensor in found]
    _set_loose_tensors_apart(found, roles)
    _set_copies_apart(found, roles)
    return roles


def _role_alone(tensor: Found, names: set[str]) -> Role:
    parts = tensor.name.split(".")
    containers = tensor.keys[:-1]
    if tensor.mark == "buffer":
        return "buffer"
    if _MASTER_COPY.search(tensor.name):
        return "master_copy"
    if tensor.mark == "parameter":
        return "weights"
    if tensor.mark == "optimizer" or _is_named_as_optimizer_state(tensor, parts):
        is_counter = tensor.view.size == 1 and parts[-1] == "step"
        return "other" if is_counter or "param_groups" in parts else "optimizer_slot"
    if tensor.mark == "attribute" or any(_RANDOM_STATE.search(key) for key in tensor.keys):
        return "other"
    # Only the checkpoint's own keys count here. Inside a state dict, a layer may be called `scaler` or `score`.
    if any(_BOOKKEEPING.fullmatch(key) for key in containers[:1] or tensor.keys):
        return "other"
    return "buffer" if _is_buffer(tensor, parts[-1], names) else "weights"


def _is_named_as_optimizer_state(tensor: Found, parts: list[str]) -> bool:
    if _SLOT.fullmatch(parts[-1]) or (len(parts) > 1 and _OPTIMIZER.fullmatch(parts[0])):
        return True
    return len(tensor.keys) > 1 and bool(_SHORT_OPTIMIZER.fullmatch(tensor.keys[0]))


def _is_buffer(tensor: Found, last: str, names: set[str]) -> bool:
    view = tensor.view
    if _BUFFER.fullmatch(last):
        return True
    if last in _BUFFERS_BY_NEIGHBOUR and tensor.name.removesuffix(last) + _BUFFERS_BY_NEIGHBOUR[last] in names:
        return True
    if last == "bias" and len(view.shape) == 4 and view.shape[:2] == (1, 1) and view.shape[2] == view.shape[3] > 1:
        return True  # GPT-2 and its kin call their causal mask so.
    # Quantised weights are small integers, or are packed into wide ones. Other wide ones are counters and indices.
    is_quantised = (view.dtype in _PACKED_NUMBERS and bool(view.shape)) or last in ("qweight", "weight_packed")
    return not (_NUMBERS.match(view.dtype) or is_quantised)


def _set_loose_tensors_apart(found: list[Found], roles: list[Role]) -> None:
    """A tensor that lies beside a state dict, as `class_weights` beside `model`, is no part of the model."""
    has_state_dict = any(role == "weights" and len(tensor.keys) > 1 for tensor, role in zip(found, roles, strict=True))
    for place, tensor in enumerate(found):
        is_loose = len(tensor.keys) == 1 and tensor.mark is None and not _PARAMETER.fullmatch(tensor.name)
        # A file with one tensor that has no name holds data.
        if (is_loose and has_state_dict and roles[place] in ("weights", "buffer")) or not tensor.keys:
            roles[place] = "other"


def _set_copies_apart(found: list[Found], roles: list[Role]) -> None:
    """Finds moving averages and the like: weights under a name such as `ema`, with the shapes of the other weights."""
    places_by_copy: dict[str | None, list[int]] = defaultdict(list)
    for place, tensor in enumerate(found):
        if roles[place] in ("weights", "buffer"):
            places_by_copy[_name_of_copy(tensor)].append(place)
    if not places_by_copy:
        return
    # A file may have nothing but the average, which then is the model.
    original = places_by_copy.pop(None if None in places_by_copy else next(iter(places_by_copy)))
    original_shapes = Counter(found[place].view.shape for place in original)
    for places in places_by_copy.values():
        shapes = Counter(found[place].view.shape for place in places if roles[place] == "weights")
        # One matrix of the right shape is more likely a layer that happens to have such a name.
        is_large = shapes.total() > 1 or len(original) == 1
        if is_large and all(shape in original_shapes for shape in shapes if shape):
            for place in places:
                roles[place] = "weights_copy"


def _name_of_copy(tensor: Found) -> str | None:
    """The name up to the key that marks a copy. In a state dict, only the first part of a name can."""
    parts = [*tensor.keys[:-1], *unwrapped(tensor.keys[-1]).split(".")[:-1][:1]] if tensor.keys else []
    for count, part in enumerate(parts[:3], 1):
        if _COPY.search(part):
            return ".".join(parts[:count])
    return None
