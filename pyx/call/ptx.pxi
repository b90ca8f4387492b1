# The PTX text of an op's CUDA kernels.

# Inline PTX can also start a line with a brace, so a kernel ends only at one that a declaration or nothing follows.
cdef str PTX_ENTRY = r"(?ms)^(?:\.visible |\.weak )?\.entry (\w+).*?^\}\n(?=\s*(?:// \.\w|^\.\w|\Z))"


def ptx(op: str) -> str:
    """One PTX module with the kernels of an op, for every type. It needs a CUDA build of pkc, but no GPU.

    The module is for the oldest architecture that was built.

    >>> ".entry" in pkc.ptx("sigmoid")  # doctest: +SKIP
    True
    """
    if not isinstance(op, str):
        raise TypeError(f"op must be a string, got {kind_of(op)}")
    if op.lower() not in STRUCTS:
        raise ValueError(f"op must be the name of an op, such as 'sigmoid', got {op!r}")
    if not PKC_CUDA_ARCHITECTURES[0]:
        raise BackendUnavailableError("ptx needs a CUDA build, but pkc was built without CUDA")
    family, structs = STRUCTS[op.lower()]
    mangled = [f"{len(name)}{name}I" for name in structs.split()]
    if structs == "Copy":
        family, mangled = "copy", ["copy_kernel"]
    elif structs == "Convolution":  # its kernel is no template of an op
        mangled = ["convolution_kernel"]
    with open(os.path.join(os.path.dirname(__file__), "ptx_modules", f"{family}.ptx"), encoding="ascii") as file:
        text = file.read()
    entries = {entry[1]: entry[0] for entry in re.finditer(PTX_ENTRY, text)}
    kept = [symbol for symbol in entries if any([name in symbol for name in mangled])]
    if any(["column_kernel" in symbol for symbol in kept]):
        kept += [symbol for symbol in entries if "strip_kernel" in symbol]
    shared = re.sub(r"(?m)^\s*// \.globl.*\n", "", re.sub(PTX_ENTRY, "", text))
    return shared + "".join([entries[symbol] for symbol in kept])
