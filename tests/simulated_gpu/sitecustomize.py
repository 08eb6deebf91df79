"""Makes torch on a CPU look like torch on a GPU, so that the GPU branches of fairseq and of our code run in CI.

Python imports this module at start-up if its folder is on PYTHONPATH, so it reaches every process of a run. It changes
torch alone. Tensors stay on the CPU, but say that they are not; whatever is sent to "cuda" goes to the CPU; and NCCL
is gloo. That takes fp16 with loss scaling, bf16, our Adam and real DDP through their paces. It says nothing of CUDA's
kernels, of speed, or of a tensor that was left on the wrong device.

These variables describe the card:

SIMULATED_GPU_CAPABILITY    7, the default, is a card without bf16, and 8 is one with it
SIMULATED_GPU_COUNT         the number of such cards, 1 by default
SIMULATED_GPU_GIGABYTES     the free memory that it reports
SIMULATED_GPU_ROWS          a linear layer runs out of memory on more rows than this
SIMULATED_GPU_FAILS_IN      where it then does so: "forward", the default, or "backward"
SIMULATED_GPU_FAILING_RANK  only the process of this rank runs out of memory
"""

import atexit
import gc
import os
from types import SimpleNamespace

# This module takes the place of startup/sitecustomize.py, which says why these two lines save time.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

import torch  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402

CAPABILITY = int(os.environ.get("SIMULATED_GPU_CAPABILITY", 7))
MEMORY = int(float(os.environ.get("SIMULATED_GPU_GIGABYTES", 16)) * 2**30)
MOST_ROWS = float(os.environ.get("SIMULATED_GPU_ROWS", "inf"))
FAILS_IN = os.environ.get("SIMULATED_GPU_FAILS_IN", "forward")
RANK_FAILS = os.environ.get("SIMULATED_GPU_FAILING_RANK") in (None, os.environ.get("RANK"))
NAME = "Simulated GPU"


def describe_a_card():
    properties = SimpleNamespace(name=NAME, major=CAPABILITY, minor=0, total_memory=MEMORY)
    answers = {
        "is_available": True,
        "device_count": int(os.environ.get("SIMULATED_GPU_COUNT", 1)),
        "current_device": None,  # fairseq's flat fp16 optimiser looks parameters up by their device's index
        "get_device_properties": properties,
        "get_device_name": NAME,
        "get_device_capability": (CAPABILITY, 0),
        "mem_get_info": (MEMORY, MEMORY),
        "memory_allocated": 0,
        "memory_reserved": 0,
        "max_memory_allocated": 0,
        "memory_summary": "",
        "is_current_stream_capturing": False,
        "get_rng_state": None,
        "set_rng_state": None,
        "set_device": None,
        "synchronize": None,
        "empty_cache": None,
        "reset_peak_memory_stats": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.DoubleTensor = torch.DoubleTensor
    torch.cuda.ByteTensor = torch.ByteTensor
    torch.Tensor.is_cpu = property(lambda _: False)
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor


def on_the_cpu(argument):
    is_cuda = isinstance(argument, str | torch.device) and str(argument).startswith("cuda")
    return torch.device("cpu") if is_cuda else argument


def run_out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. This GPU is simulated.")


class Redirected(torch.overrides.TorchFunctionMode):
    """Sees every call of a torch function. It replaces "cuda" among the arguments, and limits the linear layers."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {name: on_the_cpu(value) for name, value in (kwargs or {}).items()}
        result = function(*map(on_the_cpu, args), **kwargs)
        if function is torch.nn.functional.linear and RANK_FAILS and result.shape[:-1].numel() > MOST_ROWS:
            if FAILS_IN == "forward":
                run_out_of_memory()
            elif result.requires_grad:
                result.register_hook(run_out_of_memory)
        return result


def connect_processes_over_gloo():
    init_process_group = torch.distributed.init_process_group
    wrap = DistributedDataParallel.__init__

    def init_with_gloo(backend=None, **options):
        init_process_group("gloo", **options)

    def wrap_without_device_ids(self, module, device_ids=None, output_device=None, **options):
        wrap(self, module, **options)

    torch.distributed.init_process_group = init_with_gloo
    DistributedDataParallel.__init__ = wrap_without_device_ids


describe_a_card()
connect_processes_over_gloo()
Redirected().__enter__()
