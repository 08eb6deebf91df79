"""fairseq's Adam in one pass over the parameters, where the stock one takes nine. Its state is the same."""

from __future__ import annotations

from typing import Any

import torch
from fairseq import optim
from fairseq.optim import adam


class FairseqAdam(adam.FairseqAdam):
    """A checkpoint names its optimiser's class, so the name stays. Scaling and clipping wait for the step."""

    _factor: Any = 1.0

    def multiply_grads(self, c: Any) -> None:
        self._factor = self._factor * c

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> torch.Tensor:
        norms = torch._foreach_norm([p.grad for p in self.params if p.grad is not None] or [torch.zeros(1)])
        norm = torch.stack(norms).norm() * self._factor
        norm = aggregate_norm_fn(norm) if aggregate_norm_fn else norm
        if max_norm > 0:
            self.multiply_grads((max_norm / (norm + 1e-6)).clamp(max=1))
        return norm

    def zero_grad(self) -> None:
        self._factor = 1.0
        super().zero_grad()

    @torch.no_grad()
    def step(self, closure: Any = None, scale: float = 1.0, groups: Any = None) -> None:
        for group in self.optimizer.param_groups:
            by_step: dict[int, list[torch.Tensor]] = {}
            for p in (p for p in group["params"] if p.grad is not None):
                state = self.optimizer.state[p]
                if not state:
                    state.update(step=0, exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))
                state["step"] += 1
                by_step.setdefault(int(state["step"]), []).append(p)
            for step, params in by_step.items():
                self._update(params, group, step, scale / self._factor)
        self._factor = 1.0

    def _update(self, params: list[torch.Tensor], group: dict[str, Any], step: int, divisor: Any) -> None:
        (beta1, beta2), device = group["betas"], params[0].device
        torch._fused_adamw_(
            params,
            [p.grad for p in params if p.grad is not None],
            [self.optimizer.state[p]["exp_avg"] for p in params],
            [self.optimizer.state[p]["exp_avg_sq"] for p in params],
            [],
            [torch.full((), float(step), device=device)] * len(params),
            lr=float(group["lr"]),
            beta1=beta1,
            beta2=beta2,
            weight_decay=group["weight_decay"],
            eps=group["eps"] / (1 - beta2**step) ** 0.5,  # fairseq adds it before the bias correction, torch after
            amsgrad=False,
            maximize=False,
            grad_scale=torch.as_tensor(divisor, dtype=torch.float32, device=device).reshape(()),
        )


def use_fused_adam(root: Any) -> None:
    """For the run that is about to start, unless it keeps its state in half precision or shares it out."""
    common, distributed = root.common, root.distributed_training
    halved = (
        common.memory_efficient_fp16 or common.memory_efficient_bf16 or getattr(root.optimizer, "fp16_adam_stats", 0)
    )
    shared = str(distributed.zero_sharding) != "none" or str(distributed.ddp_backend) in ("fully_sharded", "slowmo")
    other = common.tpu or common.amp or root.optimization.use_bmuf or getattr(root.optimizer, "use_old_adam", False)
    has_apex = adam.get_fused_adam_class() is not None
    optim.OPTIMIZER_REGISTRY["adam"] = adam.FairseqAdam if halved or shared or other or has_apex else FairseqAdam
