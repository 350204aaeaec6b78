# PyTensor's symbolic functions are generated, and pyright infers None for what they return.
from typing import Any

def __getattr__(name: str) -> Any: ...
