import pytest
import torch

import pkc


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not (torch.cuda.is_available() and "cuda" in pkc.backends()):
        pytest.skip("needs a GPU, and CUDA builds of PyTorch and pkc")
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
