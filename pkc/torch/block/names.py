"""The names that the forms of one of PyTorch's operators share."""


def stem(name: str) -> str:
    """What an operator's forms share: "add" of "aten::add_.Tensor"."""
    base = name.rpartition("::")[2].partition(".")[0]
    return base if base.endswith("__") else base.removesuffix("_")


def family(name: str) -> str:
    """What `allow` knows an operator by, with all its forms and its backward pass."""
    base = stem(name).lower().strip("_").removeprefix("foreach_").removeprefix("native_")
    return base.removesuffix("_data").removesuffix("_backward").removesuffix("_forward")
