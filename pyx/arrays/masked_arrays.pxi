# NumPy's masked arrays. Elementwise ops carry the mask over, as ufuncs do. All others would have to guess what a
# masked element stands for, so they refuse one.

cdef inline bint is_masked_array(source) except -1:
    if cnp.PyArray_CheckExact(source) or not cnp.PyArray_Check(source):
        return False
    return isinstance(source, np.ma.MaskedArray)


cdef int refuse_masked(source, str name) except -1:
    if isinstance(source, (list, tuple)):
        for part in source:
            refuse_masked(part, name)
    elif is_masked_array(source) and np.ma.is_masked(source):
        raise ValueError(
            f"{name} has masked elements, which this op cannot carry over: fill them first, with .filled(value)"
            + "; in a softmax or a loss, -np.inf leaves a logit out" * (name in ("x", "logits"))
        )
    return 0


cdef object with_mask(result, list masked_inputs, bint fresh):
    """An element of the result is masked where one of any input is. An `out` that is not a masked array has no mask."""
    if not fresh and not is_masked_array(result):
        return result
    mask = np.zeros(result.shape, bool)
    for source in masked_inputs or ():
        mask |= np.ma.getmask(source)
    if not fresh:
        result.mask = mask
        return result
    first = masked_inputs[0]
    keeps_fill_value = first is not np.ma.masked and first.dtype == result.dtype
    return np.ma.MaskedArray(result, mask, fill_value=first.fill_value if keeps_fill_value else None)
