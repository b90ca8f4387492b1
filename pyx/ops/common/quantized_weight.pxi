# The public face of quantised weights.

class QuantizedWeight:
    """A matrix of weights in one of GGUF's formats, which `linear` multiplies without expanding it.

    `blocks` has GGUF's bytes, as uint8 of shape (outputs, bytes a row), which is how `gguf.GGUFReader` gives a tensor.
    They are copied into a layout of pkc's own, on their device. A pickle holds GGUF's bytes, in NumPy if they are
    on the host.

    `format` is a name in any letter case, or a member of `gguf.GGMLQuantizationType`. The formats are Q8_0, Q4_0, Q4_1,
    Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS and MXFP4.

    `shape` is (outputs, inputs), `format` is the name, and `nbytes` is the memory that it holds. Blocks with a third axis
    in front are stacked experts, and `weight[e]` is then one expert's matrix, which shares their memory.

    >>> weight = pkc.QuantizedWeight(np.zeros((48, 36), np.uint8), "q4_0")
    >>> weight.shape, weight.format, weight.nbytes
    ((48, 64), 'Q4_0', 1728)
    """

    __module__ = "pkc"
    __slots__ = ("__weakref__", "_panels", "format", "shape")

    def __init__(self, blocks: ArrayLike, format: object) -> None:
        cdef Quantized kind = read_format(format)
        cdef View view = view_of(blocks, "blocks", None)
        self._panels = _pack(blocks, format)
        self.format = QUANTIZED_NAMES[<int>kind]
        shape = view.shape()
        self.shape = (*shape[: len(shape) - 1], shape[len(shape) - 1] // scheme_of(kind).gguf_bytes * scheme_of(kind).block)

    @property
    def nbytes(self) -> int:
        return view_of(self._panels, "panels", None).array.size()

    def blocks(self) -> ArrayLike:
        """GGUF's bytes again."""
        return _unpack(self._panels, self.format, self.shape[len(self.shape) - 2])

    def dequantize(self, index: ArrayLike | None = None, *, backend: str = "auto") -> ArrayLike:
        """The weights in float32, with the bits of `gguf.dequantize`.

        With `index`, it expands only those rows, as an embedding's look-up does, and the result has the shape of `index`
        and then the inputs. An index outside the rows is an IndexError on the host, and gives a row of NaN on a GPU.
        """
        if index is not None:
            require_one_matrix(self)
        return _dequantize(self._panels, self.format, self.shape[len(self.shape) - 2], index, backend=backend)

    def __getitem__(self, expert: int) -> "QuantizedWeight":
        if len(self.shape) != 3:
            raise TypeError("only stacked experts take an index: for some rows, use dequantize(index)")
        one = QuantizedWeight.__new__(QuantizedWeight)
        one._panels = self._panels[range(self.shape[0])[integer(expert, "an expert's index")]]
        one.format, one.shape = self.format, self.shape[1:]
        return one

    def __array__(self, *arguments: object, **keywords: object) -> typing.NoReturn:
        raise TypeError("only pkc.linear and pkc.torch.linear take a QuantizedWeight: for its floats, call dequantize()")

    def __reduce__(self) -> tuple[typing.Any, ...]:
        # multiprocessing would share a new tensor's memory, which is freed before a child can open it.
        blocks = self.blocks()
        is_on_host = view_of(blocks, "blocks", None).device == HOST
        return QuantizedWeight, (np.from_dlpack(blocks) if is_on_host else blocks, self.format)

    def __deepcopy__(self, memo: object) -> "QuantizedWeight":
        return QuantizedWeight(self.blocks(), self.format)

    def __repr__(self) -> str:
        return f"<pkc.QuantizedWeight {self.format} of shape {self.shape}>"


cdef object quantized_weight_type = QuantizedWeight


cdef int require_one_matrix(weight) except -1:
    if len(weight.shape) != 2:
        raise ValueError(f"weight must be one matrix, got stacked experts of shape {weight.shape}: take weight[expert]")
    return 0


def quantize(weight: ArrayLike, format: object = "Q8_0", *, backend: str = "auto") -> QuantizedWeight:
    """Rounds weights of shape (outputs, inputs), or stacked experts, to Q8_0, Q4_0, Q4_1, Q5_0 or Q5_1.

    The result has the bytes of `gguf.quantize`. `inputs` must be a multiple of 32. A block of 32 whose scale does not
    fit float16, or that has a value which is not finite, is a ValueError on the host. On a GPU it makes its outputs NaN.

    >>> pkc.quantize(np.linspace(-1, 1, 32)[None], "Q4_0").dequantize()[0, :5]
    array([-1.   , -0.875, -0.875, -0.75 , -0.75 ], dtype=float32)
    """
    blocks = _quantize(weight, format, backend=backend)
    if view_of(blocks, "blocks", None).device == HOST:
        refuse_lost_blocks(np.from_dlpack(blocks), read_format(format))
    return QuantizedWeight(blocks, format)


cdef int refuse_lost_blocks(blocks, Quantized kind) except -1:
    cdef int size = scheme_of(kind).gguf_bytes
    floats = 2 if QUANTIZED_NAMES[<int>kind].endswith("_1") else 1  # the scale, and any offset
    is_lost = ~np.isfinite(blocks.reshape(blocks.size // size, size)[:, : 2 * floats].view(np.float16)).all(1)
    if is_lost.any():
        row, block = divmod(int(is_lost.argmax()), blocks.shape[blocks.ndim - 1] // size)
        raise ValueError(
            f"weight must be finite and small enough for {QUANTIZED_NAMES[<int>kind]}'s float16 scales, "
            f"but row {row} is not, in columns {32 * block} to {32 * block + 31}"
        )
    return 0
