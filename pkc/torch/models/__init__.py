"""What pkc knows of transformers. Importing a module here records how the block adapts that library."""

from pkc.torch.models import calls, tracing  # noqa: F401
from pkc.torch.models.generation import hooks  # noqa: F401
