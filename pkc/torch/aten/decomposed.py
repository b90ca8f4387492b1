"""Operators that no transformer spends its time in. PyTorch's own decompositions write them with the others."""

from torch._decomp import decomposition_table
from torch._ops import ops

from pkc.torch.aten.replacements import replaces

NAMES = """
    sigmoid_backward leaky_relu leaky_relu_backward elu elu_backward softplus softplus_backward mish mish_backward
    hardtanh hardtanh_backward hardsigmoid hardsigmoid_backward hardswish hardswish_backward glu glu_backward
    log_sigmoid_forward log_sigmoid_backward _prelu_kernel _prelu_kernel_backward logit logit_backward
    nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward mse_loss mse_loss_backward
    smooth_l1_loss smooth_l1_loss_backward huber_loss huber_loss_backward
    binary_cross_entropy binary_cross_entropy_backward xlogy special_entr logaddexp
    native_layer_norm_backward native_dropout_backward native_group_norm native_group_norm_backward
    native_batch_norm native_batch_norm_backward
    addr trace renorm unfold_backward col2im upsample_bilinear2d upsample_bicubic2d _adaptive_avg_pool2d
""".split()  # noqa: SIM905

for _name in NAMES:
    _packet = getattr(ops.aten, _name)
    replaces(_name)(decomposition_table[getattr(_packet, "default" if "default" in _packet.overloads() else "Tensor")])
