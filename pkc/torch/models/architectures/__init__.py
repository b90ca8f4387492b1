"""What single architectures need. Importing a module here records its cures."""

from pkc.torch.models.architectures import (  # noqa: F401
    linear_attention,
    mamba,
    places,
    recurrent_gemma,
)
