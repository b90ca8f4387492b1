# Convolution in one to three axes of space.

cdef extern from "shapes/convolution.h" namespace "pkc::baseline":
    cdef enum class ConvolutionForm(int64_t):
        Forward, WeightGradient, Transposed

    struct ConvolutionParams:
        Sliding sliding
        int64_t groups
        ConvolutionForm form


@cython.final
@cython.no_gc
cdef class ConvolutionJob(Job):
    cdef View weight
    cdef ConvolutionParams params
    cdef bint is_transposed
    cdef int64_t shape[2 + kSpace]  # of the convolution's result

    cdef int read_weight(self, weight, groups) except -1:
        cdef View x = self.data
        cdef int64_t count = integer(groups, "groups"), channels = x.array.shape[1]
        if count < 1 or channels % count:
            raise ValueError(f"groups must be a positive divisor of the {channels} channels of x, got {count}")
        self.params.groups = count
        self.weight = self.input(weight, "weight")
        cdef const int64_t* shape = self.weight.array.shape
        fits = self.weight.array.ndim == x.array.ndim and 0 not in self.weight.shape()[2:]
        if not (fits and (shape[0] == channels if self.is_transposed else shape[1] * count == channels)):
            wanted = f"{channels}, outputs / groups" if self.is_transposed else f"outputs, {channels // count}"
            raise ValueError(
                f"weight must have shape ({wanted}, *window) for x of shape {x.shape()} and groups={count}, "
                f"got {self.weight.shape()}"
            )
        if shape[0] % count:
            raise ValueError(f"groups must divide the {shape[0]} outputs of weight, got {count}")
        self.shape[0], self.shape[1] = x.array.shape[0], shape[1] * count if self.is_transposed else shape[0]
        return 0

    cdef int read(self, x, weight, stride, padding, dilation, groups, transposed, output_padding, backend) except -1:
        self.open(x, "x", backend)
        cdef int axis, space = space_of(self.data, "x")
        cdef Sliding* sliding = &self.params.sliding
        cdef int64_t extra[kSpace]
        cdef int64_t length
        self.is_transposed = flag(transposed, "transposed")
        self.read_weight(weight, groups)
        read_steps(self.weight.shape()[2:], "weight's window", space, 1, sliding.size)
        read_steps(stride, "stride", space, 1, sliding.stride)
        read_steps(padding, "padding", space, 0, sliding.padding)
        read_steps(dilation, "dilation", space, 1, sliding.dilation)
        read_steps(output_padding, "output_padding", space, 0, extra)
        for axis in range(kSpace - space, kSpace):
            if extra[axis] >= (max(sliding.stride[axis], sliding.dilation[axis]) if self.is_transposed else 1):
                raise ValueError(
                    f"output_padding must be below the stride or the dilation, and 0 unless transposed, got {output_padding}"
                )
            if self.is_transposed:
                covered = (<object>length_along(self.data, axis) - 1) * sliding.stride[axis] + extra[axis]
                covered += (sliding.size[axis] - 1) * sliding.dilation[axis] + 1
                if covered < 2 * sliding.padding[axis]:
                    raise ValueError(f"padding must not cut more than the {covered} places of the result, got {padding}")
                length = integer(covered - 2 * sliding.padding[axis], "stride times the length of x")
            else:
                length = count_windows(sliding, axis, self.data, False)
            self.shape[axis + 2 + space - kSpace] = length
        return 0

    cdef View read_gradient(self, dy):
        cdef View view = self.input(dy, "dy")
        require_shape_of_result(view, self.data.array.ndim, self.shape)
        return view

    cdef bint is_pointwise(self) noexcept:
        cdef const Sliding* sliding = &self.params.sliding
        cdef int axis
        for axis in range(kSpace):
            if sliding.size[axis] != 1 or sliding.stride[axis] != 1 or sliding.padding[axis] != 0:
                return False
        return True

    cdef int multiply_channels(self, ConvolutionForm form, View data, View weight, View result, View bias) except -1:
        """Windows of one element make a plain product, with the same bits."""
        cdef int outputs = form == ConvolutionForm.Transposed
        multiply(self, with_only(data, (0, 2, 1)), with_only(weight, (1 - outputs, outputs)), bias, with_only(result, (0, 2, 1)))
        return 0

    cdef int convolve(self, ConvolutionForm form, View data, View other, View result, View bias) except -1:
        if not result.array.size():
            return 0
        cdef bint is_gradient = form == ConvolutionForm.WeightGradient
        cdef View maps = other if is_gradient else result if form == ConvolutionForm.Forward else data
        cdef double work = <double>maps.array.size() * self.weight.array.size() / max(self.weight.array.shape[0], 1) / 16
        operands = data, other, result
        # Windows of one element have no use for rows, and longer loops are faster.
        if self.is_pointwise() and self.data.shape()[2:] == tuple([self.shape[i] for i in range(2, data.array.ndim)]):
            merged = tuple([with_space_merged(each) for each in operands])
            operands = operands if None in merged else merged
            if None not in merged and self.params.groups == 1 and not is_gradient:
                return self.multiply_channels(form, merged[0], merged[1], merged[2], bias)
        self.params.form = form
        return run_on_volumes(self, Op.Convolution, (*operands, bias), &self.params, work + result.array.size())


cdef ConvolutionJob begin_convolution(x, weight, stride, padding, dilation, groups, transposed, output_padding, backend):
    cdef ConvolutionJob job = ConvolutionJob.__new__(ConvolutionJob)
    job.read(x, weight, stride, padding, dilation, groups, transposed, output_padding, backend)
    return job


def convolution(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Steps = 0,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """PyTorch's `conv1d`, `conv2d` or `conv3d`, or with `transposed` its `conv_transpose1d` and so on.

    x is (batch, channels, *space), and weight is (outputs, channels / groups, *window), or if transposed (channels,
    outputs / groups, *window). The result is in C order, so pass `out` for another layout. No unfolded copy is made, and
    the scratch memory does not grow with the batch.

    Each result has the bits of `linear`, whose terms are a group's channels and then the window's places, in C order.
    The padding's zeros are terms too. So the error is at most `R(k) u sum(abs(x weight))` for k terms, as in `matmul`,
    and a bias adds half a ULP. If transposed, each of the window's t places gives one such product over the group's c
    channels. Those are added in order, and the factor is `R(c) + t`.

    >>> pkc.convolution(np.float32([[[1, 2, 3]]]), [[[1, 10]]], padding=1)
    array([[[10., 21., 32.,  3.]]], dtype=float32)
    """
    cdef ConvolutionJob job = begin_convolution(
        x, weight, stride, padding, dilation, groups, transposed, output_padding, backend
    )
    cdef View added = None if bias is None else job.vector_input(bias, "bias", job.shape[1])
    job.shaped_output(out, job.data.array.ndim, job.shape)
    cdef ConvolutionForm form = ConvolutionForm.Transposed if job.is_transposed else ConvolutionForm.Forward
    job.convolve(form, job.apart(job.data), job.apart(job.weight), job.out, None if bias is None else job.apart(added))
    return job.result(job.out)


def convolution_input_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Steps = 0,
    out: ArrayLike | None = None,
    backend: str = "auto",
) -> ArrayLike:
    """The gradient of `convolution` for x, whose values it does not read.

    It has the bits and the bound of the convolution of dy in the other direction.

    >>> pkc.convolution_input_backward([[[1, 100]]], np.zeros((1, 1, 3)), [[[1, 10]]])
    array([[[   1.,  110., 1000.]]])
    """
    cdef ConvolutionJob job = begin_convolution(
        x, weight, stride, padding, dilation, groups, transposed, output_padding, backend
    )
    cdef View gradient = job.read_gradient(dy)
    job.output(out)
    cdef ConvolutionForm form = ConvolutionForm.Forward if job.is_transposed else ConvolutionForm.Transposed
    job.convolve(form, job.apart(gradient), job.apart(job.weight), job.out, None)
    return job.result(job.out)


def convolution_weight_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    *,
    stride: Steps = 1,
    padding: Steps = 0,
    dilation: Steps = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Steps = 0,
    backend: str = "auto",
) -> ArrayLike:
    """The gradient of `convolution` for weight, whose values it does not read. The bias's is a `sum` of dy.

    Each element is a product whose terms are the batch and then the windows, with the bits and the bound of `matmul`.
    Its type is as in `linear_backward`.

    >>> pkc.convolution_weight_backward([[[1, 100]]], [[[1, 2, 3]]], np.zeros((1, 1, 2)))
    array([[[201., 302.]]])
    """
    cdef ConvolutionJob job = begin_convolution(
        x, weight, stride, padding, dilation, groups, transposed, output_padding, backend
    )
    cdef View gradient = job.read_gradient(dy), dweight = new_weight_gradient(job, job.weight)
    image, maps = (gradient, job.data) if job.is_transposed else (job.data, gradient)
    job.convolve(ConvolutionForm.WeightGradient, image, maps, dweight, None)
    return job.result(dweight)
