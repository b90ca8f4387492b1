# GELU, alone and as a gate.

cdef cbool is_tanh_form(approximate) except *:
    return choice(approximate, "approximate", ("none", "tanh")) == 1


def gelu(x: ArrayLike, approximate: str = "none", *, out: ArrayLike | None = None, backend: str = "auto") -> ArrayLike:
    """x * Phi(x), within 8 ULP in the negative tail too. With approximate="tanh", GPT-2's form of it.

    That form is `x sigmoid(z)`, with `z = sqrt(8 / pi) (x + 0.044715 x^3)`. For a negative x, it adds `4 abs(z)` ULP
    to the bound.

    >>> pkc.gelu([-np.inf, 0, 100])
    array([ -0.,   0., 100.])
    """
    return unary(Op.GeluTanh if is_tanh_form(approximate) else Op.Gelu, x, out, backend)


def gelu_backward(
    dy: ArrayLike, x: ArrayLike, approximate: str = "none", *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike:
    """The gradient of `gelu` at its input x.

    It has the bound of `gelu`. For x in [-2, -0.25], around the derivative's zero, the error may instead be `2^-22
    abs(dy)`.

    >>> pkc.gelu_backward([1, 1, 1], [-np.inf, 0, np.inf])
    array([0. , 0.5, 1. ])
    """
    cdef cbool is_tanh = is_tanh_form(approximate)
    return binary(Op.GeluBackward, x, "x", dy, "dy", out, backend, &is_tanh)


def gelu_mul(
    gate: ArrayLike, up: ArrayLike, approximate: str = "none", *, out: ArrayLike | None = None, backend: str = "auto"
) -> ArrayLike:
    """gelu(gate) * up in one pass, with the bits of the separate steps.

    >>> pkc.gelu_mul([100, 0], [2, 3], "tanh")
    array([200.,   0.])
    """
    cdef cbool is_tanh = is_tanh_form(approximate)
    return binary(Op.GeluMul, gate, "gate", up, "up", out, backend, &is_tanh)


def gelu_mul_backward(
    dy: ArrayLike,
    gate: ArrayLike,
    up: ArrayLike,
    approximate: str = "none",
    *,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> tuple[ArrayLike, ArrayLike]:
    """The gradients of `gelu_mul`, as (dgate, dup). `out` takes dgate.

    >>> pkc.gelu_mul_backward([1.0], [0.0], [4.0])
    (array([2.]), array([0.]))
    """
    cdef cbool is_tanh = is_tanh_form(approximate)
    return gated_backward(Op.GeluMulBackward, dy, gate, up, out, backend, &is_tanh)
