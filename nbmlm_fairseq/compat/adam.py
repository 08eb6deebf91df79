"""fairseq's Adam in one pass over the parameters, where the stock one takes nine. Its saved state is the same."""

from __future__ import annotations

from typing import Any

import torch
from fairseq import optim
from fairseq.optim import adam

from nbmlm_fairseq.compat import require
from nbmlm_fairseq.encoders.devices import torch_has

_TORCH_FUNCTIONS = ("_fused_adamw_", "_foreach_norm")
_CLIP_EPSILON = 1e-6  # as in fairseq's own clipping


class FairseqAdam(adam.FairseqAdam):
    """Adam with torch's fused kernel. A checkpoint records its optimiser's class name, so this keeps the stock one.

    Scaling and clipping do not touch the gradients. They only change a factor, which the kernel applies in the step.
    """

    _gradient_factor: Any = 1.0

    def multiply_grads(self, c: Any) -> None:
        self._gradient_factor = self._gradient_factor * c

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> torch.Tensor:
        """Clip the gradients to ``max_norm`` unless that is zero, and return their norm before clipping."""
        gradients = [parameter.grad for parameter in self.params if parameter.grad is not None]
        if not gradients:
            gradients = [torch.zeros(1)]
        norm = torch.stack(torch._foreach_norm(gradients)).norm() * self._gradient_factor
        if aggregate_norm_fn:
            norm = aggregate_norm_fn(norm)
        if max_norm > 0:
            self.multiply_grads((max_norm / (norm + _CLIP_EPSILON)).clamp(max=1))
        return norm

    def zero_grad(self) -> None:
        self._gradient_factor = 1.0
        super().zero_grad()

    @torch.no_grad()
    def step(self, closure: Any = None, scale: float = 1.0, groups: Any = None) -> None:
        for group in self.optimizer.param_groups:
            for step, parameters in self._count_step(group["params"]).items():
                self._update(parameters, group, step, divisor=scale / self._gradient_factor)
        self._gradient_factor = 1.0

    def _count_step(self, parameters: list[torch.Tensor]) -> dict[int, list[torch.Tensor]]:
        """Count this step for each parameter that has a gradient, and return those parameters by their counts.

        The counts differ if a parameter had no gradient in some step, and each count has its own bias correction.
        """
        by_step: dict[int, list[torch.Tensor]] = {}
        for parameter in parameters:
            if parameter.grad is None:
                continue
            state = self.optimizer.state[parameter]
            if not state:
                state.update(step=0, exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter))
            state["step"] += 1
            by_step.setdefault(int(state["step"]), []).append(parameter)
        return by_step

    def _update(self, parameters: list[torch.Tensor], group: dict[str, Any], step: int, divisor: Any) -> None:
        """Take Adam's step, on gradients that are first divided by ``divisor``."""
        beta1, beta2 = group["betas"]
        device = parameters[0].device
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        first_moments = [self.optimizer.state[parameter]["exp_avg"] for parameter in parameters]
        second_moments = [self.optimizer.state[parameter]["exp_avg_sq"] for parameter in parameters]
        amsgrad_maxima: list[torch.Tensor] = []
        steps = [torch.full((), float(step), device=device)] * len(parameters)
        torch._fused_adamw_(
            parameters,
            gradients,
            first_moments,
            second_moments,
            amsgrad_maxima,
            steps,
            lr=float(group["lr"]),
            beta1=beta1,
            beta2=beta2,
            weight_decay=group["weight_decay"],
            eps=group["eps"] / (1 - beta2**step) ** 0.5,  # fairseq adds it before the bias correction, and torch after
            amsgrad=False,
            maximize=False,
            grad_scale=torch.as_tensor(divisor, dtype=torch.float32, device=device).reshape(()),
        )


def use_fused_adam(config: Any) -> None:
    """Make ``--optimizer adam`` mean our Adam in the run that is about to start, if that run can use it."""
    registry = require(optim, "OPTIMIZER_REGISTRY", "register its faster Adam")
    without_it = "training uses fairseq's own Adam, which is slower"
    if _suits(config) and all(torch_has(name, without_it) for name in _TORCH_FUNCTIONS):
        registry["adam"] = FairseqAdam
    else:
        registry["adam"] = adam.FairseqAdam


def _suits(config: Any) -> bool:
    """Return whether a run keeps Adam's whole state in float32, and leaves the gradients to the optimiser."""
    common = config.common
    distributed = config.distributed_training
    state_in_half_precision = (
        common.memory_efficient_fp16
        or common.memory_efficient_bf16
        or getattr(config.optimizer, "fp16_adam_stats", False)
    )
    state_is_sharded = str(distributed.zero_sharding) != "none" or str(distributed.ddp_backend) == "fully_sharded"
    step_is_wrapped = (
        common.tpu or common.amp or config.optimization.use_bmuf or str(distributed.ddp_backend) == "slowmo"
    )
    asks_for_stock = getattr(config.optimizer, "use_old_adam", False)
    apex_is_installed = adam.get_fused_adam_class() is not None  # the stock optimiser then uses Apex's fused kernel
    return not (state_in_half_precision or state_is_sharded or step_is_wrapped or asks_for_stock or apex_is_installed)
